//go:build projects

package projects

// language is how a developer gets a project of one language ready. Its scripts
// run under `bash -e` with NAME, VERSION and MORE from the project.
type language struct {
	name string
	// fetch runs once, with the network, in an empty folder, and leaves the
	// project in ./src. Dependencies go where they would in a home at $SHARED.
	fetch string
	// prepare runs for each user, offline, in that user's copy of src. $FETCHED is
	// a copy of the folder that fetch ran in.
	prepare string
	format  format
}

// The two ways in which C and C++ projects come: inside a crate or an sdist.
const (
	getCrate = `CARGO_HOME=$PWD/cargo cargo info -q "$NAME@$VERSION" >/dev/null
		mv cargo/registry/src/*/"$NAME-$VERSION" src && rm -r cargo`
	getSdist = `python3 -m pip download -q --no-deps --no-binary "$NAME" "$NAME==$VERSION"
		mkdir src && tar -xf ./*.tar.gz -C src --strip-components=1`
)

var (
	golang = language{
		name: "Go",
		fetch: `export GOMODCACHE=$SHARED/go/pkg/mod GOCACHE=$SHARED/.cache/go-build GOFLAGS=-modcacherw GOWORK=off
			cp -r "$(go mod download -json "$NAME@$VERSION" | jq -r .Dir)" src && chmod -R u+w src
			cd src && go test -vet=off -c -o /dev/null .`,
		prepare: `cp -a ~/.cache/go-build .gocache`,
		format:  goTest,
	}
	python = language{
		name: "Python",
		fetch: getSdist + `
			for python in python3 /usr/bin/python3; do
				python3 -m pip --python "$(command -v $python)" download -q -d wheels pytest==8.3.4 $MORE
			done`,
		prepare: `python3 -m venv .venv
			.venv/bin/pip install -q --no-compile --no-index --find-links "$FETCHED/wheels" pytest $MORE
			.venv/bin/pip install -q --no-compile --no-index --no-build-isolation -e .`,
		format: pytest,
	}
	node = language{
		name: "Node",
		// The linters and release tools among devDependencies would take minutes.
		fetch: `mkdir src && tar -xf "$(npm pack -s "$NAME@$VERSION")" -C src --strip-components=1
			cd src && npm pkg delete devDependencies
			npm install -s --ignore-scripts --no-audit --no-fund --save-dev $MORE`,
		format: tap,
	}
	rust = language{
		name: "Rust",
		fetch: getCrate + `
			cd src && CARGO_HOME=$SHARED/.cargo cargo fetch -q --target "$(rustc --print host-tuple)"`,
		prepare: `cargo test -q --offline --no-run`,
		format:  cargoTest,
	}
	java = language{
		name: "Java",
		// Maven fetches its test runner only when it has tests to run.
		fetch: `mvn() { command mvn -q -B -Dmaven.repo.local="$SHARED/.m2/repository" "$@"; }
			mvn org.apache.maven.plugins:maven-dependency-plugin:3.6.1:unpack -Dartifact="$NAME:$VERSION:zip:source-release" -DoutputDirectory=.
			mv ./*-"$VERSION" src && cp -r src trial
			(cd trial && mvn test -Dmaven.test.failure.ignore -Dtest="$MORE") && rm -r trial`,
		// Maven ends before the optimising compiler pays for itself.
		prepare: `mkdir -p .mvn && echo -XX:TieredStopAtLevel=1 >>.mvn/jvm.config`,
		format:  surefire,
	}
	c   = language{name: "C"}
	cxx = language{name: "C++"}
)
