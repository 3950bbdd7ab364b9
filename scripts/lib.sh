# shellcheck shell=bash
# Shared by the build, packaging and test scripts, which run from the
# repository's root.

GO=${GO:-go}

# die CAUSE [REMEDY]
die() {
	printf '%s: %s\n' "${0##*/}" "$1" >&2
	[ $# -lt 2 ] || printf 'hint: %s\n' "$2" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	elif have sudo; then
		sudo "$@"
	else
		echo "${0##*/}: this step needs root, and sudo is not installed" >&2
		return 1
	fi
}

# apparmor_profile NAME BINARY prints the profile for the binary at that path.
apparmor_profile() {
	case $2 in
	*[][*?{}^\"\\\&\|@]* | *$'\n'*) die "AppArmor would read the path $2 as a pattern" "use a folder with a plainer name" ;;
	esac
	sed "s|@NAME@|$1|g; s|@BINARY@|$2|" packaging/apparmor.profile
}

userns_restricted() { [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]; }

# under_profile tells whether this process has a profile from scripts/apparmor.
under_profile() { grep -qs '^agent-supervisor-.* (unconfined)$' /proc/self/attr/apparmor/current /proc/self/attr/current; }

# The launcher runs any command, which then has its profile. So only its owner may run it.
launcher=bin/test-launcher
write_launcher() {
	mkdir -p bin
	[ -x $launcher ] || (umask 077 && printf '#!/bin/sh\nexec "$@"\n' >$launcher)
	chmod 700 $launcher
}
