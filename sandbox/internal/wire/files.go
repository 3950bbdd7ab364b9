package wire

// The requests that have FileArgs. Init keeps nothing between them.
const (
	OpStat    Op = iota + 64
	OpReadDir    // the entries whose names come after Other, or the first of them
	OpOpen       // out: the file, to read
	OpDraft      // out: a new file beside Path; Names has its path, then the one that it is for
	OpCommit     // gives the draft at Path its mode and time, and the name Other
	OpMkdir
	OpSymlink // to Other
	OpSetMode // and time
	OpMove    // to Other
	OpRemove
	OpWatch  // in: an inotify instance; Size is the watch, and Names has the folders within
	OpSocket // out: a socket of the kind in Mode
)

// DraftPrefix starts the name of a file that is still being uploaded. That of a
// draft which replaces nothing ends in DraftOfNew.
const (
	DraftPrefix = ".supervisor-upload-"
	DraftOfNew  = ".new"
)

// FileArgs is what a request on a file has beside its Path.
type FileArgs struct {
	Other  []byte `json:",omitempty"`
	Mode   uint32 `json:",omitempty"` // permissions, or inotify's mask
	Time   int64  `json:",omitempty"` // in nanoseconds; with 0, mode and time stay as they are
	Follow bool   `json:",omitempty"` // a link at Path stands for what it leads to
	Deep   bool   `json:",omitempty"` // with the folders above it that are missing, or all below it
}

// The sockets that OpSocket makes, by FileArgs.Mode.
const (
	TCP4 uint32 = iota
	TCP6
	UDP4
)
