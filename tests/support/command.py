import subprocess
import sys
from pathlib import Path

GRAPHWRIGHT = str(Path(sys.executable).with_name("graphwright"))


def graphwright(*arguments, status=0, **options):
    """Run the installed command, check its exit status, and return the finished process."""
    done = subprocess.run(
        [GRAPHWRIGHT, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done
