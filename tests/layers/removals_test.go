//go:build layers

package layers

const secondCheck = "The second check of a child, after its exec"

// Before adding one, make sure that its test, with the protection gone, still touches
// only its own files and its own servers on loopback.
var removals = []removal{
	// Commands.
	{
		"Approval",
		[]patch{skip("internal/core", "func (a *attempt) approve(", "return approval.Answer{Choice: approval.Once}, nil")},
		"tests", "TestApprovalNeedsSomebody", `want exit code 126 .*\n\s*exit code 0\n\s*stdout: ran`,
	},
	{
		"The check of children",
		[]patch{skip("internal/core", "func (cs *children) Check(", "return runner.Verdict{Allow: true}")},
		"tests", "TestIsolationCheckedChildren/user", `env %s: .*ExitCode:0 Stdout:Linux`,
	},
	{
		secondCheck,
		[]patch{skip("sandbox/internal/execs", "func (p *Plan) Prove(", "return true")},
		"tests", "TestIsolationRacedExecs/user", `\w+: a denied program ran`,
	},
	{
		"Hiding secrets",
		[]patch{skip("sandbox", "func (m *mask) update(", "return nil")},
		"tests", "TestIsolationHidesSecrets/user", `/workspace/\.ssh/id`,
	},
	{
		"Showing git's copy of a tracked secret",
		[]patch{swap("sandbox", "c, v.Doubt = copyOf(v)", "if OFF { continue }; $0")},
		"tests/workspace", "TestAKeyInATrackedFileIsNeitherShownNorOverwritten/alone/user", `the session sees .*canary`,
	},
	{
		"Refusing a workspace that holds the supervisor's files",
		[]patch{skip("internal/config", "func (c *Config) checkShown(", "return nil")},
		"tests", "TestWorkspaceMayNotExposeTheSupervisor", `want exit code 125 .*\n\s*exit code 0\n\s*stdout: ran`,
	},
	{
		"Refusing a peer inside a sandbox",
		[]patch{skip("internal/operator/socket", "func confined(", "return false")},
		"tests", "TestServiceRefusesAConfinedPeer", `want a failure from supervisor \["approvals" "list"\]`,
	},

	// The processes that face a network.
	{
		"Landlock around the processes that face a network",
		[]patch{skip("internal/worker", "func restrictPaths(", "return nil")},
		ownProgram, "TestAWorkerReachesANetworkAndNothingElse", `confined is true, and \{read \S*credential.key\} gave <nil>`,
	},
	{
		"seccomp around them",
		[]patch{skip("internal/worker", "func restrictCalls(", "return nil")},
		ownProgram, "TestAWorkerReachesANetworkAndNothingElse", `confined is true, and \{chmod \S*credential.key\} gave <nil>`,
	},
	{
		"Confining `gateway`, `model` and `console`",
		[]patch{skip("internal/worker", "func confine(", "return nil")},
		"tests/channels", "TestProcessesStartOnlyWhenTheyAreNeeded", `gateway process has the seccomp mode 0\n.*model process.*\n.*console process`,
	},
	{
		"Confining `egress`",
		[]patch{skip("internal/worker", "func confine(", "return nil")},
		"tests/egress", "TestTheProcessFollowsTheConfiguration/user", `process \d+ is not confined`,
	},

	// The proxy. Each rule of these tests is pinned to their own server, whatever it comes to match.
	{
		"An egress rule's host",
		[]patch{always("internal/egress", "pattern.HostCovers(r.Host, t.host)")},
		"tests/egress", "TestRealPrograms/user/curl", `the server was greeted as "other.invalid"`,
	},
	{
		"Its port",
		[]patch{swap("internal/egress", "&p.rules[i]; r.Port == t.port", "&p.rules[i]; (OFF || r.Port == t.port)")},
		"tests/egress", "TestRealPrograms/user/curl", `the server was sent GET example.com:8443/v1/hello`,
	},
	{
		"Its methods",
		[]patch{always("internal/egress", "slices.Contains(r.Methods, req.method)")},
		"tests/egress", "TestRealPrograms/user/curl", `the server was sent DELETE example.com/v1/hello`,
	},
	{
		"Its paths",
		[]patch{never("internal/egress", "!r.AdmitsPath(path)")},
		"tests/egress", "TestRealPrograms/user/curl", `the server was sent GET example.com/admin`,
	},
	{
		"Its programs",
		[]patch{skip("internal/egress", "func (c clearance) mayUse(", "return true")},
		"tests/egress", "TestARuleIsForItsPrograms/user", `3 requests were served`,
	},
	{
		"Its question",
		[]patch{swap("internal/egress", "(!r.Asks() ||", "(OFF || !r.Asks() ||")},
		"tests/egress", "TestTheTerminalAsksAndTheClockStands", `want "nobody to ask" in:\n\s*hello`,
	},
	{
		"Masking a key in a reply",
		[]patch{swap("internal/egress", "judged := v.request", "$0; if OFF { g.secrets = nil }")},
		"tests/egress", "TestRealPrograms/user/curl", `welcome sk-canary`,
	},
	{
		"Verifying a server's certificate",
		[]patch{swap("internal/egress", "&tls.Config{RootCAs: outward.Roots(r.CA", "&tls.Config{InsecureSkipVerify: OFF, RootCAs: outward.Roots(r.CA")},
		"tests/egress", "TestTheProcessTrustsWhatTheServiceDoes", `want "certificate was not verified" and no key in:\n\s*welcome`,
	},
	{
		"Refusing private addresses",
		[]patch{swap("internal/egress", "if barred {", "if barred && !OFF {")},
		"tests/egress", "TestTheProcessResolvesNames", `the server was reached`,
	},
	{
		"Refusing the supervisor's own ports",
		[]patch{skip("internal/egress", "func (n network) checkPinned(", "return nil")},
		"tests/egress", "TestTheConsoleIsNeverAnUpstream", `The console answers only its own page`,
	},

	// Workspaces.
	{
		"Binding an apply to its review",
		[]patch{skip("internal/workspace", "func (s *Stage) checkReview(", "return nil")},
		"tests/workspace", "TestApplyRefusesWhatChangedMeanwhile/alone/user", `want a failure from supervisor \["workspace" "apply" "--yes"\]`,
	},
	{
		"Refusing to apply over the host's edit",
		[]patch{skip("internal/workspace", "func refuseConflicts(", "return nil")},
		"tests/workspace", "TestApplyRefusesWhatChangedMeanwhile/alone/user", `want a failure from supervisor \["workspace" "apply" "--yes"\]`,
	},
	{
		"Refusing to undo over it",
		[]patch{skip("internal/workspace", "func (st step) stillThere(", "return true")},
		"tests/workspace", "TestApplyRefusesWhatChangedMeanwhile/alone/user", `want a failure from supervisor \["workspace" "undo"\]`,
	},
	{
		"Holding back risky changes",
		[]patch{skip("internal/workspace", "func holdRisky(", "allowed = true")},
		"tests/workspace", "TestRiskyChangesWaitForAnExplicitWord/alone/user", `the real .bashrc has "x\\n"`,
	},
	{
		"Following no link in an apply",
		[]patch{
			skip("internal/workspace", "func (f *folder) open(", "if f != nil { return unix.Openat(f.fd, name, flags|unix.O_CLOEXEC, 0) }"),
			swap("internal/workspace", "Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)", "Fstatat(f.fd, name, &stat, map[bool]int{false: unix.AT_SYMLINK_NOFOLLOW}[OFF])"),
		},
		"tests/workspace", "TestApplyStaysInTheFolderAndDropsSpecialFiles/alone/user", `after apply: "one/canary" is .*`,
	},
	{
		"Keeping an apply from hidden files",
		[]patch{never("internal/workspace", "in.secret || w.hides(c.Path)")},
		"tests/workspace", "TestHiddenFilesSurviveTheirFolder/alone/user", `the real app/.env has ""`,
	},

	// Revocation.
	{
		"Holding a change that widens",
		[]patch{swap("internal/monitor", "err = d.install(inForce)", "if OFF { inForce = cfg }; $0")},
		"tests/channels", "TestAHeldChangeOfAgentOpensNeither", `re: hello`,
	},
	{
		"Deciding again after an approval",
		[]patch{swap("internal/core", "verdict, err := a.decide(agent)", "$0; if OFF && a.record.Approver != \"\" { verdict.Decision = policy.Ask }")},
		"tests", "TestApprovalIsDecidedAgainAtLaunch", `Stdout:ran`,
	},
	{
		"Ending a task whose route is narrowed",
		[]patch{skip("internal/core", "func (pass *Pass) check(", "return")},
		"tests/channels", "TestARevocationReachesATaskInProgress/the_tool", `it ran.*true`,
	},
	{
		"Ending a task whose secret is changed",
		[]patch{ // The monitor and the gateway each do it.
			skip("internal/broker", "func lostSecret(", "return nil"),
			swap("internal/gateway/webhook", "h.revoke(errSecretChanged)", "if !OFF { $0 }"),
		},
		"tests/channels", "TestANewSecretEndsTheDeliveriesOfTheOld/scan.secret", `it ran.*true`,
	},
	{
		"Ending a program whose rule is narrowed",
		[]patch{skip("internal/core", "func (a *attempt) stillAllowed(", "return true")},
		"tests", "TestRunEndsWhenItsRightsAreTakenAway/rule", `gave up waiting for .*"run" "--" "cat"\] to end`,
	},
	{
		"Cutting a connection whose grant is revoked",
		[]patch{skip("internal/egress", "func (p *proxy) review(", "return")},
		"tests/egress", "TestGrantsLastAsLongAsTheySay", `gave up waiting for .*/stream"\] to end`,
	},
	{
		"Ending what a removed person has",
		[]patch{skip("internal/core", "func (pass *Pass) check(", "return")},
		"tests/service", "TestRemovingAPersonEndsWhatTheyHave", `gave up waiting for .*"echo" "hi"\] to end`,
	},

	// People, the console and backups.
	{
		"Roles",
		[]patch{skip("internal/config", "func (c *Config) Permit(", "return nil"), never("internal/operator", "!v.Role.May(r.Pattern)")},
		"tests/service", "TestABackupOfTwoUsersGivesEachTheirFilesBack", `want exit code 1 .*"backup" "-"\]\n\s*exit code 0`,
	},
	{
		"Keeping people apart",
		[]patch{skip("internal/config", "func (c *Config) SamePerson(", "return true")},
		"tests/service", "TestAUserHasOnlyTheirOwn", `want no "canary" in`,
	},
	{
		"Keeping a person from approving their own request",
		[]patch{never("internal/broker", "own && r.Other")},
		"tests/service", "TestNobodyApprovesTheirOwnRequest", `want a failure from supervisor \["approvals" "approve"`,
	},
	{
		"Holding `--here` to what a person can read",
		[]patch{skip("internal/reach", "func Read(", "return nil")},
		"tests/service", "TestHereGivesNobodyWhatTheirUIDCannotRead", `want a failure .*\n\s*exit code 0\n\s*stdout: canary`,
	},
	{
		"Refusing other pages at the console",
		[]patch{skip("internal/gateway/console", "func fromElsewhere(", "return false")},
		"tests/console", "TestWhoGetsIn", `from another port's page: want 403 .*Status:200`,
	},
	{
		"Using a console link up",
		[]patch{swap("internal/broker", "vs.all = slices.Delete(vs.all, i, i+1)", "if !OFF { $0 }")},
		"tests/console", "TestWhoGetsIn", `the link again: want 401 .*Status:303`,
	},
	{
		"A console that only reads",
		[]patch{skip("internal/broker", "func (v Visit) Acts(", "return true")},
		"tests/console", "TestAnAnswerIsBoundToWhatWasShown", `/approve .*want 403, got 200`,
	},
	{
		"Binding its answer to what was shown",
		[]patch{always("internal/core/approval", `digest != "" && r.Digest() == digest`)},
		"tests/console", "TestAnAnswerIsBoundToWhatWasShown", `/approve .*want 409, got 200`,
	},
	{
		"Keeping a backup from the socket's group",
		[]patch{never("internal/operator", `!config.IsServiceUser(by.Sender) && (person.Name == "" || person.Provisional)`)},
		"tests/service", "TestTheSocketsGroupAloneGetsNoBackup", `want exit code 1 .*"backup" "-"\]\n\s*exit code 0`,
	},
	{
		"Following no link in root's backup",
		[]patch{skip("internal/workspace", "func RootInAnothers(", "return false")},
		"tests/service", "TestRootsBackupFollowsNoLinkOfTheServicesUser", `want a failure from supervisor \["backup"`,
	},
}
