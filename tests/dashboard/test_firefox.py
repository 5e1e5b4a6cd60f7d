"""The main path once more in Firefox. Playwright drives only its own build of that, so this uses Selenium."""

import pytest
from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from stream_bandit.local.programs import conda_program
from tests.dashboard.browsing import find_browser


@pytest.fixture
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = find_browser("firefox", "firefox-esr")
    options.add_argument("--headless")
    options.enable_bidi = True
    service = webdriver.FirefoxService(str(conda_program("geckodriver", "geckodriver")))
    with webdriver.Firefox(options, service) as driver:
        faults = []
        driver.script.add_javascript_error_handler(faults.append)
        yield driver
    assert faults == []


def test_results_are_shown_and_changed_at_both_widths(firefox, site):
    wait = WebDriverWait(firefox, 30, 0.05, [NoSuchElementException, StaleElementReferenceException])

    def find(selector, words=""):
        def found(driver):
            return next(
                (one for one in driver.find_elements(By.CSS_SELECTOR, selector) if words in one.text), None
            )

        return wait.until(found)

    for width in (1280, 360):
        name = site.create(rates={"plain": 0.05, "bold": 0.3}, each=1000)
        firefox.browsing_context.set_viewport(firefox.current_window_handle, {"width": width, "height": 740})
        firefox.get(f"{site.url}/#/experiments?search={name}")
        find(".summary", name).click()
        find(".verdict h2", "is the winner")
        assert len(firefox.find_elements(By.TAG_NAME, "canvas")) == 4
        assert firefox.execute_script("return document.documentElement.scrollWidth") <= width

        find("[aria-label='Edit bold']").click()
        find("#field-url").send_keys("https://shop.example")
        find(".preview", "none → https://shop.example")
        find("dialog .primary").click()
        find(".message", "Saved")
        find("[aria-label='Pause plain']").click()
        assert find("[aria-label='Resume plain']") == firefox.switch_to.active_element
        assert (site.arm(name, "bold").url, site.arm(name, "plain").paused) == ("https://shop.example", True)
