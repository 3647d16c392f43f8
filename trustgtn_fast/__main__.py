from trustgtn_fast.cli import run_as_module

run_as_module()
