"""Reading what a page shows."""


def boxes(page):
    return page.locator(".box").evaluate_all("boxes => boxes.map((box) => box.ariaLabel)")


def box(page, name):
    return page.locator(f"#scene [aria-label='{name}']")


def text_of(page, selector):
    return " ".join(page.inner_text(selector).split())


def details(page):
    return text_of(page, "#details")


def chosen(page):
    """The number of the chosen op."""
    return int(page.get_attribute(".box.chosen", "data-index"))


def found(page, query):
    """The figure of each result, which for an op is its number."""
    page.fill("#search", query)
    return page.locator("#results .figure").all_inner_texts()


def look(locator, name):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def middle(locator):
    rectangle = locator.bounding_box()
    return rectangle["x"] + rectangle["width"] / 2, rectangle["y"] + rectangle["height"] / 2
