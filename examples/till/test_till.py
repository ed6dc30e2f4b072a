import unittest

from till import subtotal, total


class TillTest(unittest.TestCase):
    def test_each_item_counts(self):
        self.assertEqual(subtotal([(250, 2), (100, 1)]), 600)

    def test_a_discount_lowers_the_total(self):
        self.assertEqual(total([(500, 1)], discount=100), 400)

    def test_a_total_is_never_negative(self):
        self.assertEqual(total([(50, 1)], discount=100), 0)
