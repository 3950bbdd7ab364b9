// Package roles says what each role may ask of the monitor.
package roles

// A Role is a set of rights. The zero value has none.
type Role string

// The roles that [people] can give.
const (
	Operator Role = "operator"
	Approver Role = "approver"
	Auditor  Role = "auditor"
	User     Role = "user"
)

// Sender is the role of whomever a network's channel lets in and no person stands for:
// its own token, a webhook, or a Telegram user who is listed or paired.
const Sender Role = "sender"

type rights uint8

const (
	// work is to run commands in one's own sessions, and to see and settle what comes of them.
	work rights = 1 << iota
	// answer is to settle the questions of others.
	answer
	// count is to read the metrics.
	count
	// read is to see everybody's records, and to list what they have.
	read
	// operate is to change who may do what, and to drive what others have.
	operate

	anybody = work | answer | count | read | operate
)

func (r Role) rights() rights {
	switch r {
	case Operator:
		return anybody
	case Approver:
		return work | answer
	case Auditor:
		return read | count
	case User:
		return work
	case Sender:
		return work | answer | count
	}
	return 0
}

// May reports whether the role has an action of the table. One that is not there is refused to all.
func (r Role) May(action string) bool { return r.rights()&table()[action] != 0 }

// Covers reports whether the role has all the rights of another.
func (r Role) Covers(other Role) bool { return other.rights()&^r.rights() == 0 }

// AnswersOthers reports whether the role settles questions that are not its own.
func (r Role) AnswersOthers() bool { return r.rights()&answer != 0 }

// SeesOthers reports whether the role is shown everybody's records, sessions and processes.
func (r Role) SeesOthers() bool { return r.rights()&read != 0 }

// DrivesOthers reports whether the role acts on the sessions, processes and stages of others.
func (r Role) DrivesOthers() bool { return r.rights()&operate != 0 }
