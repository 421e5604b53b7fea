name: graphdiff
description: Tell reviewers what changed in a neural network, and stop changes that break the rules.
branding:
  icon: git-pull-request
  color: purple

inputs:
  token:
    description: Writes the comment, and fetches the base and Git LFS files if the checkout kept no credentials.
    default: ${{ github.token }}
  record:
    description: >-
      Whether to run the models' code, to verify the stored snapshots and to record the models that are not stored.
      Needs `persist-credentials: false` on the checkout, and is refused under pull_request_target and workflow_run.
    default: "false"
  python:
    description: With record, the Python that has torch and the project. By default, the one on the job's PATH.
    default: python
  fail-on:
    description: The least severity that fails (error, warning, info or never). By default, as configured.
    default: ""
  paths:
    description: Check only these files or folders, one a line.
    default: ""
  base:
    description: Compare with the merge base of this revision. By default the event decides.
    default: ""
  comment:
    description: Whether to keep a comment on the pull request.
    default: "true"
  artifact:
    description: Whether to upload the HTML report.
    default: "true"
  name:
    description: Names the comment and the artifact. Give each use of the Action in one pull request its own.
    default: graphdiff
  working-directory:
    description: Where the repository is checked out.
    default: .

outputs:
  passed:
    description: true or false.
    value: ${{ steps.check.outputs.passed || 'false' }}
  changed:
    description: Whether any model changed, true or false.
    value: ${{ steps.check.outputs.changed }}
  errors:
    description: How many errors there are, unreadable dumps and stale snapshots included.
    value: ${{ steps.check.outputs.errors }}
  warnings:
    description: How many warnings there are.
    value: ${{ steps.check.outputs.warnings }}
  verdict:
    description: The answer for the whole change, from every check (same, different or unknown). The gravest answer counts.
    value: ${{ steps.check.outputs.verdict }}
  results:
    description: Whether the changed models compute the same (same, different or unknown). The gravest answer counts.
    value: ${{ steps.check.outputs.results }}
  differing-scenarios:
    description: The scenarios that differ in any changed model, such as decoding, with spaces between them.
    value: ${{ steps.check.outputs.differing-scenarios }}
  diverges-at:
    description: With different results, the module where they first differ. Empty for the model's own forward.
    value: ${{ steps.check.outputs.diverges-at }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.check.outputs.json }}
  html:
    description: The path of the HTML report. Empty if there is nothing to report.
    value: ${{ steps.check.outputs.html }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ">=3.11"
        update-environment: false

    # -I keeps the workspace off Python's path, so that no file of the pull request is imported.
    - id: install
      name: Install graphdiff
      shell: bash
      env:
        BASE_PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # setup-python's build finds libpython only at the host's path, and a container mounts it elsewhere.
        if [[ -n "$BASE_PYTHON" ]]; then
          libraries="$(dirname "$(dirname "$BASE_PYTHON")")/lib"
          export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
          echo "libraries=$libraries" >>"$GITHUB_OUTPUT"
        fi
        home="$RUNNER_TEMP/graphdiff-venv"
        [[ -d "$home" ]] || "${BASE_PYTHON:-python3}" -I -m venv "$home"
        python="$home/bin/python"
        [[ -e "$python" ]] || python="$home/Scripts/python.exe"
        "$python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        command -v dot >/dev/null ||
          "$python" -I -m pip install --quiet --disable-pip-version-check --only-binary :all: "pygraphviz>=2.0" ||
          echo "Without Graphviz, the HTML report has no picture."
        echo "python=$python" >>"$GITHUB_OUTPUT"

    - id: prepare
      name: Fetch the commits to record
      if: ${{ inputs.record == 'true' }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        GRAPHDIFF_TOKEN: ${{ inputs.token }}
        GRAPHDIFF_BASE: ${{ inputs.base }}
      run: |
        [[ -z "$LIBRARIES" ]] || export LD_LIBRARY_PATH="$LIBRARIES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        GRAPHDIFF_STEP=prepare "$PYTHON" -I -m graphdiff github-action

    # The one step that runs the repository's code. It must never be given the token.
    - id: record
      name: Record the models from the code
      if: ${{ inputs.record == 'true' }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        HIDDEN: ${{ steps.prepare.outputs.hidden }}
        GRAPHDIFF_OLD: ${{ steps.prepare.outputs.base }}
        GRAPHDIFF_NEW: ${{ steps.prepare.outputs.head }}
        GRAPHDIFF_RECORDED: ${{ steps.prepare.outputs.folder }}
        GRAPHDIFF_PYTHON: ${{ inputs.python }}
        GRAPHDIFF_PATHS: ${{ inputs.paths }}
      run: |
        # A process can read the environment that its parents began with, so exec leaves no shell that had these.
        unset $HIDDEN GITHUB_TOKEN GH_TOKEN "${!INPUT_@}" "${!ACTIONS_@}"
        export GRAPHDIFF_STEP=record GRAPHDIFF_JOB_LIBRARIES="$LD_LIBRARY_PATH"
        [[ -z "$LIBRARIES" ]] || export LD_LIBRARY_PATH="$LIBRARIES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        exec "$PYTHON" -I -m graphdiff github-action

    - id: check
      name: Check the changed dumps
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        LIBRARIES: ${{ steps.install.outputs.libraries }}
        GRAPHDIFF_TOKEN: ${{ inputs.token }}
        GRAPHDIFF_RECORD: ${{ inputs.record }}
        GRAPHDIFF_RECORDED: ${{ steps.prepare.outputs.folder }}
        GRAPHDIFF_FAIL_ON: ${{ inputs.fail-on }}
        GRAPHDIFF_PATHS: ${{ inputs.paths }}
        GRAPHDIFF_BASE: ${{ inputs.base }}
        GRAPHDIFF_COMMENT: ${{ inputs.comment }}
        GRAPHDIFF_ARTIFACT: ${{ inputs.artifact }}
        GRAPHDIFF_NAME: ${{ inputs.name }}
      run: |
        [[ -z "$LIBRARIES" ]] || export LD_LIBRARY_PATH="$LIBRARIES${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -I -m graphdiff github-action

    - name: Upload the HTML report
      if: ${{ !cancelled() && inputs.artifact != 'false' && steps.check.outputs.html != '' }}
      continue-on-error: true
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.name }}-report
        path: ${{ steps.check.outputs.html }}
        overwrite: true
