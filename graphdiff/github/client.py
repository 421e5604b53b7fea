"""A small client for GitHub's REST API that waits out rate limits and keeps the token to its own host."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
import tenacity

from graphdiff.errors import GraphdiffError
from graphdiff.version import __version__

_ATTEMPTS = 4
_LONGEST_WAIT = 130  # seconds; the hourly limit is not worth holding a runner for
_MOST_PAGES = 100
_MOST_REDIRECTS = 5
_MOVED = (301, 302, 307, 308)
_HEADERS = {
    "Accept": "application/vnd.github+json",
    "User-Agent": f"graphdiff/{__version__}",
    "X-GitHub-Api-Version": "2022-11-28",
}


class GitHubError(GraphdiffError):
    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status  # None where no answer came, or only a rate limit


class _TransientError(GitHubError):
    """An error after which the request is worth trying again."""

    def __init__(self, cause: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(cause, status)
        self.wait = wait  # the seconds that a rate limit asks for


class GitHub:
    def __init__(self, url: str, token: str, seconds: float = 20, sleep: Callable[[float], None] = time.sleep) -> None:
        self.url, self._token, self._timeout, self._sleep = url.rstrip("/"), token, seconds, sleep
        self._session = requests.Session()
        self._session.headers.update(_HEADERS)
        self._session.auth = self._add_token  # unlike a header, this is never replaced by an entry in .netrc

    def call(self, method: str, path: str, body: Any = None, has_landed: Callable[[], bool] | None = None) -> Any:
        """Return the answer's JSON. A timed-out request may have worked, so a retry first asks `has_landed`."""
        return self._request(method, self.url + path, body, has_landed)[0]

    def pages(self, path: str) -> Iterator[Any]:
        """Yield the items of a list, page after page."""
        url = self.url + path
        for _ in range(_MOST_PAGES):
            items, url = self._request("GET", url)
            if not isinstance(items, list):
                raise GitHubError("GitHub's answer is not a list")
            yield from items
            if not url:
                return
            if not self._is_same_host(url):
                raise GitHubError("GitHub's next page is on another host")
        raise GitHubError("there are too many pages to read")

    def login(self) -> str | None:
        """Return the name of the person who owns the token, or None for an app's token, which gets 403 here."""
        try:
            return str(self.call("GET", "/user")["login"])
        except GitHubError as error:
            if error.status not in (401, 403, 404):
                raise
            return None

    def app_login(self) -> str | None:
        """Return the name under which the token's app comments, or None if it cannot be found."""
        url = self.url.removesuffix("/v3") + "/graphql"
        try:
            name = self._request("POST", url, {"query": "{ viewer { login } }"})[0]["data"]["viewer"]["login"]
        except (GitHubError, KeyError, TypeError):
            return None
        return f"{str(name).removesuffix('[bot]')}[bot]"

    def _request(
        self, method: str, url: str, body: Any = None, has_landed: Callable[[], bool] | None = None
    ) -> tuple[Any, str]:
        """Return the answer's JSON and the URL of its next page. Transient errors are retried."""
        is_in_doubt = False

        def attempt() -> tuple[Any, str]:
            nonlocal is_in_doubt
            if is_in_doubt and has_landed and has_landed():
                return None, ""
            is_in_doubt = True
            response = self._send_following_redirects(method, url, body)
            if response.status_code < 300:
                return self._parse_json(response), response.links.get("next", {}).get("url", "")
            is_in_doubt = response.status_code >= 500
            raise self._to_error(response)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            wait=_seconds_to_wait,
            stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_before_delay(_LONGEST_WAIT),
            sleep=self._sleep,
            reraise=True,
        )(attempt)

    def _add_token(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _is_same_host(self, url: str) -> bool:
        return urlsplit(url.lower())[:2] == urlsplit(self.url.lower())[:2]

    def _send_following_redirects(self, method: str, url: str, body: Any) -> requests.Response:
        """Send a request, and again after each redirect. requests would drop the body and turn a POST into a GET."""
        for _ in range(_MOST_REDIRECTS + 1):
            response = self._send_once(method, url, body)
            if response.status_code not in _MOVED or "location" not in response.headers:
                return response
            url = urljoin(url, response.headers["location"])
            if not self._is_same_host(url):
                raise GitHubError("GitHub redirects to another host")
        raise GitHubError("GitHub redirects too often")

    def _send_once(self, method: str, url: str, body: Any) -> requests.Response:
        try:
            return self._session.request(
                method, url, json=body, timeout=self._timeout, allow_redirects=False, proxies=_proxies(url)
            )
        except requests.exceptions.ProxyError:  # its message may quote the password
            raise _TransientError("the proxy gave no connection to GitHub") from None
        except requests.RequestException:
            raise _TransientError("GitHub did not answer") from None
        except ValueError:  # its message would quote the header
            raise GitHubError("the token holds characters that no token has") from None

    @staticmethod
    def _parse_json(response: requests.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise GitHubError("GitHub's answer is not JSON") from None

    def _to_error(self, response: requests.Response) -> GitHubError:
        if wait := _rate_limit_wait(response):
            return _TransientError("GitHub's rate limit is used up", None, wait)
        if response.status_code == 407:
            return GitHubError("the proxy wants a password, or another one", 407)
        message, status = re.search(r'"message":\s*"([^"]*)', response.text), response.status_code
        detail = f": {message[1].replace(self._token, '***')[:200]}" if message else ""
        return (_TransientError if status >= 500 else GitHubError)(f"GitHub answered {status}{detail}", status)


def _proxies(url: str) -> dict[str, str]:
    """Return the environment's proxies, each with a scheme: requests would take the host of `proxy:3128` for one."""
    found = requests.utils.get_environ_proxies(url)
    return {scheme: at if "://" in at else f"http://{at}" for scheme, at in found.items() if scheme != "no"}


def _seconds_to_wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return error.wait if isinstance(error, _TransientError) and error.wait else tenacity.wait_exponential()(state)


def _rate_limit_wait(response: requests.Response) -> float | None:
    """Return the seconds that a rate limit asks for, or None for any other answer, such as a plain 403."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    if (after := headers.get("retry-after", "")).isdecimal():
        return max(int(after), 1)
    if headers.get("x-ratelimit-remaining") == "0" and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    return 60 if response.status_code == 429 or "rate limit" in response.text.lower() else None
