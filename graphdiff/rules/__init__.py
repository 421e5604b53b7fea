"""Findings to violations; the configuration; accepted changes. docs/rules.md says why each rule matters."""
