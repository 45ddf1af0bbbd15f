import subprocess
import sys


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from skdtm.cli import main\n"
        "try: main(['evaluate', '--help'])\n"
        "finally: print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert "--features" in result.stdout
    assert result.stdout.endswith("set()\n")
