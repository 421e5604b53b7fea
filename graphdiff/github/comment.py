"""Keep one comment on a pull request up to date."""

from typing import Any
from urllib.parse import quote

from graphdiff.github.client import GitHub, GitHubError

_DEFAULT_AUTHOR = "github-actions[bot]"


class Comment:
    def __init__(self, github: GitHub, repository: str, number: int, key: str) -> None:
        self.github, self.base, self.number = github, f"/repos/{repository}", number
        self.marker = f"<!-- graphdiff:{quote(key, safe='').replace('-', '%2D')} -->"

    def publish(self, text: str, is_news: bool, head: str) -> str:
        """Write or update the comment, and return what was done. Without news, only an existing one is updated."""
        body, own = f"{self.marker}\n{text}", self._find_own()
        if not own and not is_news:
            return "nothing to comment on"
        if own and own["body"].replace("\r\n", "\n").strip() == body.strip():
            return "the comment is up to date"
        if self._has_newer_commit(head):
            return "the pull request has a newer commit, whose run will comment"
        if own:
            try:
                self.github.call("PATCH", f"{self.base}/issues/comments/{int(own['id'])}", {"body": body})
                return "updated the comment"
            except GitHubError as error:
                if error.status != 404:  # someone deleted it just now
                    raise
        if is_news:
            path = f"{self.base}/issues/{self.number}/comments"
            self.github.call("POST", path, {"body": body}, has_landed=lambda: self._find_own() is not None)
        return "posted a comment" if is_news else "nothing to comment on"

    def _find_own(self) -> dict[str, Any] | None:
        """Return our latest comment. Its author is checked too, since anyone can write or quote the marker."""
        comments = self.github.pages(f"{self.base}/issues/{self.number}/comments?per_page=100")
        marked = [c for c in comments if (c.get("body") or "").partition("\n")[0].strip() == self.marker]
        if not marked:
            return None
        authors = [(comment.get("user") or {}).get("login", "") for comment in marked]
        has_other_app = any(author.endswith("[bot]") and author != _DEFAULT_AUTHOR for author in authors)
        me = self.github.login() or (has_other_app and self.github.app_login()) or _DEFAULT_AUTHOR
        return dict(zip(authors, marked, strict=True)).get(me)

    def _has_newer_commit(self, head: str) -> bool:
        try:
            return bool(self.github.call("GET", f"{self.base}/pulls/{self.number}")["head"]["sha"] != head)
        except (GitHubError, KeyError, TypeError):
            return False
