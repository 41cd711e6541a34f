# shellcheck shell=bash
# Shared by the other scripts: installs what is missing into a cache folder, with or without root.

# PostgreSQL will not run as root, and no other user may enter root's home.
if [ "$(id -u)" = 0 ]; then
    cache=${LAKEVIEW_CACHE:-/var/cache/lakeview}
else
    cache=${LAKEVIEW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lakeview}
fi
mkdir -p "$cache"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}

have() { command -v "$1" >/dev/null 2>&1; }
say() { printf '\n== %s\n' "$*" >&2; }

# conda_env NAME PACKAGE...: an environment from conda-forge in $cache/NAME, made once for each package list.
conda_env() {
    local prefix=$cache/$1
    shift
    [ "$(cat "$prefix/.packages" 2>/dev/null)" = "$*" ] && return
    need_micromamba
    say "Installing $* into $prefix"
    rm -rf "$prefix"
    MAMBA_ROOT_PREFIX=$cache/mamba micromamba create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >&2
    echo "$*" >"$prefix/.packages"
}

# python_env NAME REQUIREMENTS: a Python in $cache/NAME with the packages that a file lists. Sets $python.
python_env() {
    conda_env "$1" 'python=3.12' pip
    python=$cache/$1/bin/python
    cmp -s "$2" "$cache/$1/requirements.txt" && return
    say "Installing $2 into $cache/$1"
    "$python" -m pip install --quiet --root-user-action ignore --requirement "$2" >&2
    cp "$2" "$cache/$1/requirements.txt"
}

need_micromamba() {
    PATH=$PATH:$cache/bin
    have micromamba && return
    if [ "$(uname -s)" != Linux ]; then
        echo "Install micromamba (https://mamba.readthedocs.io), then run this again." >&2
        exit 1
    fi
    say "Installing micromamba into $cache/bin"
    mkdir -p "$cache/bin"
    curl --fail --silent --show-error --location --output "$cache/bin/micromamba.part" \
        "https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-$(uname -m | sed s/x86_64/64/)"
    chmod +x "$cache/bin/micromamba.part"
    mv "$cache/bin/micromamba.part" "$cache/bin/micromamba"
}

# Rust 1.95 or later, and a C compiler for SQLite and the codecs.
need_rust() {
    PATH=$PATH:$HOME/.cargo/bin
    if ! have cc; then
        conda_env cc c-compiler
        PATH=$cache/cc/bin:$PATH
    fi
    local minor
    minor=$(cargo --version 2>/dev/null | cut -d. -f2 || true)
    if [ "${minor:-0}" -lt 95 ]; then
        conda_env rust 'rust>=1.95'
        PATH=$cache/rust/bin:$PATH
    fi
}

# Azurite, PostgreSQL and RabbitMQ. The tests start throwaway instances from $LAKEVIEW_TEST_TOOLS.
need_test_services() {
    conda_env services 'postgresql>=18' 'rabbitmq-server>=4' 'nodejs>=20'
    if [ ! -x "$cache/azurite/node_modules/.bin/azurite-blob" ]; then
        say "Installing Azurite into $cache/azurite"
        PATH=$cache/services/bin:$PATH npm install --silent --no-audit --no-fund --prefix "$cache/azurite" azurite@3 >&2
    fi
    export LAKEVIEW_TEST_TOOLS=$cache
}

# The clients that tests/clients drives, which it finds in $LAKEVIEW_TEST_TOOLS. Sets $python.
need_test_clients() {
    # The schemas that OASIS publishes for $metadata.
    if [ ! -d "$cache/csdl/node_modules/odata-csdl" ]; then
        PATH=$cache/services/bin:$PATH npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$cache/csdl" odata-csdl@0.11 >&2
    fi
    python_env clients tests/clients/requirements.txt
    conda_env drivers 'openjdk=21' unixodbc psqlodbc
    conda_env s3 seaweedfs
    need_jdbc_driver
    need_chromium
    export LAKEVIEW_TEST_TOOLS=$cache
}

# conda-forge lacks PostgreSQL's JDBC driver, so this unpacks Debian's. With lists of its own, apt needs no root.
need_jdbc_driver() {
    local jar=$cache/jdbc/postgresql.jar work=$cache/jdbc/apt
    [ -f "$jar" ] && return
    if ! have apt-get; then
        echo "Save PostgreSQL's JDBC driver (org.postgresql:postgresql) as $jar, then run this again." >&2
        exit 1
    fi
    say "Installing PostgreSQL's JDBC driver as $jar"
    rm -rf "$work"
    mkdir -p "$work/lists/partial"
    local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
    "${apt[@]}" update >&2
    (cd "$work" && "${apt[@]}" download libpostgresql-jdbc-java >&2)
    dpkg --extract "$work"/*.deb "$work/unpacked"
    mv "$(realpath "$work/unpacked/usr/share/java/postgresql.jar")" "$jar"
    rm -rf "$work"
}

# conda-forge lacks Chromium too, and Debian's cannot simply be unpacked.
need_chromium() {
    if have chromium || have chromium-browser || have google-chrome; then return; fi
    if ! have apt-get || [ "$(id -u)" != 0 ]; then
        echo "Install Chromium, as chromium on PATH, then run this again." >&2
        exit 1
    fi
    say "Installing Debian's Chromium"
    apt-get -qq update >&2
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends chromium fonts-dejavu-core >&2
}

# ESLint and TypeScript, which check the workbench's page. Sets $linters to their node_modules.
need_page_linters() {
    if ! have npm; then
        conda_env node 'nodejs>=20'
        PATH=$cache/node/bin:$PATH
    fi
    linters=$cache/page-lint/node_modules
    [ -x "$linters/.bin/tsc" ] && return
    say "Installing ESLint and TypeScript into $cache/page-lint"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$cache/page-lint" eslint@9 @eslint/js@9 typescript@5.9 >&2
}

# The benchmark's Python and peers. Sets $python.
need_bench_python() {
    python_env bench-python benches/requirements.txt
}
