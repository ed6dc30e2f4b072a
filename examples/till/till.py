"""Prices at a till, in cents."""


def subtotal(items):
    return sum(price for price, count in items)


def total(items, discount=0):
    return subtotal(items) + discount
