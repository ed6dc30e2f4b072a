"""A report, parsed for the tests to look into."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.markup, self.tags, self.attributes, self.pieces = markup, [], [], []
        self.feed(markup)
        self.text = "".join(self.pieces).replace("\xa0", " ")
        ids = [value for key, value in self.attributes if key == "id"]
        assert len(ids) == len(set(ids))
        assert {value for key, value in self.attributes if key == "href"} <= {f"#{each}" for each in ids}

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += attrs

    def handle_endtag(self, tag):
        self.pieces.append({"td": "|", "th": "|", "dt": ": ", "tr": "\n"}.get(tag, ""))

    def handle_data(self, data):
        if self.lasttag != "style":
            self.pieces.append(data)
