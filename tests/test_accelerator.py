import subprocess
import sys
from pathlib import Path


def test_every_method_and_command_on_a_pretend_accelerator(tmp_path):
    """In another process, since torch cannot forget an accelerator."""
    checks = Path(__file__).with_name("accelerator_checks.py")
    flags = ["-q", "--numprocesses=0", "--tb=short", "--show-capture=no", f"--basetemp={tmp_path}"]
    done = subprocess.run([sys.executable, "-m", "pytest", *flags, checks], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
