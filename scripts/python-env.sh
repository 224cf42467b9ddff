# Sourced at the repository's root. Unless $PYTHON names an interpreter, installs the development tools into .venv.

if [ -z "${PYTHON:-}" ]; then
    PYTHON=$PWD/.venv/bin/python
    if ! cmp -s pyproject.toml .venv/installed.toml; then
        python3 -m venv .venv
        # uv fetches and unpacks PyTorch's gigabytes several times faster than pip.
        "$PYTHON" -m pip install --quiet uv
        "$PYTHON" -m uv pip install --quiet --no-cache --python "$PYTHON" --group test --group lint
        cp pyproject.toml .venv/installed.toml
    fi
fi
export PYTHON PYTHONPATH=$PWD/python
# Without cached bytecode, each process that the tests start spends seconds compiling PyTorch or Ray.
unset PYTHONDONTWRITEBYTECODE
