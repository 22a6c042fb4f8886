"""The pages in Chromium, and sign-in through a real OpenID Connect provider."""

import pytest
from playwright.sync_api import expect

SECTIONS = ("Overview", "Messages", "People", "Partners", "Policy", "Audit")
FURTHER_PATHS = (
    *("/people/person?address=alice@a.test", "/people/lost-device?address=alice@a.test"),
    *("/people/offboarding?address=alice@a.test", "/partners/openpgp", "/partners/smime"),
    "/policy/preview",
)
expect.set_options(timeout=120_000)


def sign_in(page, sandbox, path="/people"):
    page.goto(sandbox.url + path)
    page.get_by_label("Token").fill(sandbox.tokens["admin"])
    page.keyboard.press("Enter")
    page.wait_for_url(sandbox.url + path)


def read_background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def test_every_page_fits_a_phone_and_labels_its_fields(page, sandbox):
    page.set_viewport_size({"width": 360, "height": 740})
    sign_in(page, sandbox)

    def check_layout():
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, page.url
        fields = page.locator("input:not([type=hidden]), select, textarea")
        assert fields.evaluate_all("all => all.every(each => each.labels.length)"), page.url

    for name in SECTIONS:
        page.get_by_label("Sections").get_by_role("link", name=name).click()
        expect(page).to_have_title(f"{name} · Twinseal")
        page.wait_for_load_state()
        expect(page.locator("[aria-current=page]")).to_have_text(name)
        check_layout()
    for path in FURTHER_PATHS:
        assert page.goto(sandbox.url + path).ok
        check_layout()


def test_theme_follows_the_system(page, sandbox):
    page.goto(sandbox.url)
    assert read_background(page) == "rgb(245, 246, 249)"
    page.emulate_media(color_scheme="dark")
    assert read_background(page) == "rgb(14, 17, 23)"


def test_key_is_revoked_with_the_keyboard_alone(page, sandbox):
    address = sandbox.import_person().name
    sign_in(page, sandbox, f"/people/person?address={address}")

    def press_tab_until(text):
        for _ in range(20):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText") == text:
                return
        pytest.fail(f"Tab does not reach {text!r}")

    press_tab_until("Skip to content")
    page.keyboard.press("Enter")
    press_tab_until("Revoke")
    dialog = page.get_by_label("Revoke this key?")
    for key, is_visible in (("Enter", True), ("Escape", False), ("Enter", True)):
        page.keyboard.press(key)
        expect(dialog).to_be_visible(visible=is_visible)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Space")
    press_tab_until("Revoke the key")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("The key is revoked as compromised.")
    assert sandbox.list_actions(address)[-1] == ("admin admin", "mark compromised")


def test_provider_signs_in_and_returns_to_the_requested_page(page, sandbox, provider):
    page.goto(f"{sandbox.url}/audit")
    page.get_by_role("link", name="company account").click()
    page.get_by_label("Login").fill("ada")
    page.keyboard.press("Enter")
    expect(page).to_have_title("Audit · Twinseal")
    expect(page.locator(".account")).to_contain_text("Admin · all domains")
    assert sandbox.list_actions(actor="admin ada@a.test")[-1][1] == "sign in"
