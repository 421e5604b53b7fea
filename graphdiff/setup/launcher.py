"""The shell script through which the hooks find the project's Python."""

from graphdiff.record.interpreter import SETTING, USUAL_FOLDERS

LAUNCHER = ".graphdiff/run"
# It has no shebang, since a common lint hook would then want it to be executable.
LAUNCHER_TEXT = f"""\
# shellcheck shell=sh
# Runs graphdiff in the project's Python, also where no environment is active, as in an editor.
python=$(git config {SETTING})
[ -x "$python" ] && exec "$python" -P -m graphdiff "$@"
for folder in {" ".join(USUAL_FOLDERS)}; do
  [ -x "$folder/graphdiff" ] && exec "$folder/graphdiff" "$@"
done
command -v graphdiff >/dev/null && exec graphdiff "$@"
# A lint job runs the hooks outside any commit or push, and need not have the project's packages.
if [ -n "$PRE_COMMIT" ] && [ -z "$GIT_INDEX_FILE$PRE_COMMIT_REMOTE_NAME" ]; then
  echo "graphdiff is not installed here, so no model was checked"
  exit 0
fi
echo "graphdiff: error: not found; install it beside the project's torch, and run 'graphdiff init' there" >&2
exit 2
"""
