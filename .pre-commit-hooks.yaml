# All ask git or the configuration what to look at: dumps often have no extension, and deleted files are never passed.
- id: graphdiff
  name: graphdiff
  description: Show what changed in each model, and stop changes that break the rules.
  entry: graphdiff check --staged --quiet
  language: python
  always_run: true
  pass_filenames: false
  verbose: true # pre-commit would hide the findings of a change that passes
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
- id: graphdiff-snapshot
  name: graphdiff snapshot
  description: Refresh the configured snapshots, with the graphdiff and torch of your own environment.
  entry: graphdiff snapshot --hook
  language: system
  always_run: true
  pass_filenames: false
  stages: [pre-commit, pre-merge-commit, manual]
  minimum_pre_commit_version: 3.2.0
- id: graphdiff-onnx
  name: graphdiff
  description: The graphdiff hook, with the packages that read and run ONNX files.
  entry: graphdiff check --staged --quiet
  language: python
  additional_dependencies: ["onnx>=1.18", "onnxruntime>=1.21"] # on the plain hook, these would break a `language: system` override
  always_run: true
  pass_filenames: false
  verbose: true
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
