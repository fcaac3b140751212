# ensure_environment DIRECTORY REQUIREMENT [COMMAND]: create a virtual environment, install REQUIREMENT and run COMMAND,
# unless that has been done since pyproject.toml last changed.
ensure_environment() {
  cmp -s "$root/pyproject.toml" "$1/installed.toml" && return
  echo "Installing into $1 ..." >&2
  local interpreter clear=
  interpreter=${PYTHON:-$(command -v "python$(<"$root/.python-version")" || echo python3)}
  [ "$("$1/bin/python" -V 2>&1)" = "$("$interpreter" -V)" ] || clear=--clear  # recreate it if the Python version differs
  "$interpreter" -m venv $clear "$1"
  "$1/bin/python" -m pip install --quiet --editable "$2"
  "${3:-true}"
  cp "$root/pyproject.toml" "$1/installed.toml"
}
