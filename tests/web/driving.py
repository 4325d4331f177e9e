"""Steps that the tests of the page share."""


def shows(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def answer(page, text):
    page.locator("dialog input").fill(text)
    press(page, "Enter")
    page.locator("dialog").wait_for(state="detached")


def saved(page):
    page.locator("#saved:not(.unsaved)", has_text="Saved").wait_for()
