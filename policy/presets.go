package policy

import "strings"

const presetNames = `"inspect", "develop", "coding-agent", "inspect-gpu" and "develop-gpu"`

// preset returns a built-in policy, or nil. Changing what one admits changes
// what users have agreed to, so a test pins each.
func preset(name string) *Policy {
	switch name {
	case "inspect":
		return inspect()
	case "develop":
		return develop()
	case "coding-agent":
		return codingAgent()
	case "inspect-gpu":
		return inspectGPU()
	case "develop-gpu":
		return developGPU()
	}
	return nil
}

const inspectPrograms = "ls cat grep find df free ps pwd echo head tail wc du stat"

func inspect() *Policy {
	p := &Policy{name: "inspect"}
	p.list(Ask, "", inspectPrograms)
	p.guardInspectPrograms(Deny)
	return p
}

func develop() *Policy {
	p := &Policy{name: "develop", pipelines: true, globs: true, anyChild: true, write: Ask}
	p.list(Allow, "only reads", inspectPrograms+` basename cksum cmp column comm cut date diff dirname expand
		false file fold id join jq md5sum nl nproc od paste printf readlink realpath rev rg seq sha1sum
		sha256sum sha512sum sort tac test tr tree true uname uniq which whoami`)
	p.guardInspectPrograms(Ask)
	p.guard("sort-writes", "sort", Ask, "writes a file or runs a program", "--output --compress-program --temporary-directory")
	p.guard("uniq-writes", "uniq", Ask, "a second operand is a file to write", "--output")
	p.guard("rg-runs", "rg", Ask, "runs another program", "--pre --hostname-bin --search-zip -z")
	p.guard("tree-writes", "tree", Ask, "writes a file", "-o -R")
	p.guard("file-writes", "file", Ask, "writes a file or runs a program",
		"-C --compile -z --uncompress -Z --uncompress-noreport -p --preserve-date")

	p.list(Ask, "can change files", `chmod cp gunzip gzip install ln mkdir mktemp mv patch rm rmdir tar tee touch
		truncate unzip xz zip`)
	p.list(Ask, "can change files and run code", `ar as awk bash c++ cargo cc clang clang++ cmake ctest env g++ gcc git
		go gofmt java javac ld make ninja node npm npx perl pip pip3 pytest python python3 ruby rustc sed sh
		timeout uv xargs`)
	p.add(Rule{key: "workspace-programs", Program: "./*", Decision: Ask, Reason: "runs a program from the workspace"})
	p.add(Rule{key: "tmp-programs", Program: "/tmp/*", Decision: Ask, Reason: "runs a program from /tmp"})
	return p
}

// codingAgent lists no ordinary programs: with a shell and unlisted children
// allowed, such a list would stop nothing.
func codingAgent() *Policy {
	p := &Policy{name: "coding-agent", checked: true, unlisted: Allow, shell: true, write: Allow}
	p.add(Rule{key: "any", Program: anyProgram, Decision: Allow})
	p.list(Deny, "nothing in the sandbox can become another user; run the command without it", "sudo su doas pkexec")

	const pushes, publishes, deploys = "sends commits to another repository", "changes what is published", "changes a live system"
	p.ask(pushes, "git", "push|send-pack|receive-pack|http-push", "send-email|imap-send", "lfs push", "svn dcommit", "p4 submit")
	p.ask(pushes, "hg", "push")
	p.ask(pushes, "jj", "git push")
	p.ask(pushes, "svn", "commit|ci")
	p.ask("changes a hosted repository", "gh glab", "api", "workflow run|enable|disable", "secret|variable set|delete",
		"pr|mr|issue|release|repo|gist create|new|merge|close|reopen|edit|update|comment|note|review|approve|delete|upload|fork|rename|archive|sync")
	// npm takes any start of a command's name that fits no other.
	p.ask(publishes, "npm", "publish|publis|publi|publ|pub|pu", "unpublish|unpublis|unpubli|unpubl|unpub|unpu|unp", "deprecate|dist-tag|owner|access")
	p.ask(publishes, "pnpm yarn bun deno lerna changeset vsce uv poetry pdm hatch flit maturin", "publish")
	p.ask(publishes, "yarn", "npm publish")
	p.ask(publishes, "cargo", "publish|yank|owner")
	p.ask(publishes, "twine maturin hf huggingface-cli", "upload")
	p.ask(publishes, "gem", "push|yank|owner")
	p.ask(publishes, "dotnet", "nuget push|delete")
	p.ask(publishes, "docker podman", "push", "image|manifest|compose push")
	for _, name := range []string{"mvn", "mvnw"} {
		p.guard(name+"-deploy", name, Ask, publishes, "deploy deploy:deploy deploy:deploy-file release:perform")
	}
	for _, name := range []string{"gradle", "gradlew"} {
		p.guard(name+"-publish", name, Ask, publishes, "publish publishPlugins")
	}
	p.ask(deploys, "kubectl", "apply|create|delete|edit|patch|replace|scale|rollout|exec|drain")
	p.ask(deploys, "helm", "push|install|upgrade|uninstall|rollback")
	p.ask(deploys, "terraform tofu", "apply|destroy")
	p.ask(deploys, "pulumi", "up|destroy")
	p.ask(deploys, "fly flyctl netlify wrangler firebase", "deploy")
	p.list(Ask, "acts on another machine or a cloud account", "ssh scp sftp aws gcloud az vercel")
	return p
}

// ask adds a rule for each of programs with each of forms, such as "remote add|rm".
func (p *Policy) ask(reason, programs string, forms ...string) {
	for name := range strings.FieldsSeq(programs) {
		for _, form := range forms {
			r := Rule{key: name, Program: name, Decision: Ask, Reason: reason}
			for word := range strings.FieldsSeq(form) {
				alternatives := strings.Split(word, "|")
				r.key, r.Args = r.key+"-"+alternatives[0], append(r.Args, alternatives)
			}
			p.add(r)
		}
	}
}

// guardInspectPrograms restricts the options that write, run something or never
// end. They have rules of their own, which stay when a program's is replaced.
func (p *Policy) guardInspectPrograms(writing Decision) {
	p.guard("find-writes", "find", writing, "it changes files; without it, find prints what matches",
		"-delete -fprint -fprint0 -fprintf -fls")
	p.guard("find-runs", "find", writing, "it runs another program; without it, find prints what matches",
		"-exec -execdir -ok -okdir")
	p.guard("tail-follows", "tail", Deny, "following a file never ends; use tail -n 50 FILE", "--follow")
	p.guard("free-repeats", "free", Deny, "repeating never ends; run free once", "--seconds --count")
}

func (p *Policy) list(decision Decision, reason, programs string) {
	for name := range strings.FieldsSeq(programs) {
		p.add(Rule{key: name, Program: name, Decision: decision, Reason: reason})
	}
}

func (p *Policy) guard(key, program string, decision Decision, reason, options string) {
	p.add(Rule{key: key, Program: program, Options: strings.Fields(options), Decision: decision, Reason: reason})
}

func (p *Policy) add(r Rule) {
	r.ID, r.preset = p.name+"/"+r.key, true
	p.rules = append(p.rules, r)
}
