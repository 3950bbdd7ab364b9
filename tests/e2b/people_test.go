package e2b

import "testing"

func TestPeopleHaveTheirOwnKeysAndQuotas(t *testing.T) {
	const (
		others = usual + "[people.bob]\ntoken_file = 'bob.token'\n[people.aud]\ntoken_file = 'aud.token'\nrole = 'auditor'\n"
		all    = others + "[people.ana]\ntoken_file = 'ana.token'\nquota = { sessions = 1 }\n"
	)
	s := newSite(t).serve(all)
	ana, bob := s.client("ana.token"), s.client("bob.token")
	s.client("aud.token").want("POST /v2/sandboxes", base, 403, "runs nothing")
	hers, his := ana.create(base), bob.create(base)
	hers.run(line("echo hi"), "hi")
	s.wantRecord(`"person":"ana"`, "echo hi")
	ana.want("POST /v2/sandboxes", base, 429, "quota of 1")
	bob.want("DELETE /sandboxes/"+hers.ID, "", 404)

	s.reload(others)
	ana.want("POST /v2/sandboxes", base, 401)
	s.wantRecord(`"person":"ana"`, "removed the person")
	his.run(line("echo still"), "still")
}
