package harness

// Forward starts `forward` from a free port of the host, and returns its address.
func (in *Install) Forward(port string, flags ...string) (*Process, string) {
	in.t.Helper()
	p := in.Start(append([]string{"forward", "--json", "0:" + port}, flags...)...)
	p.Expect("\n")
	return p, JSONLines[struct{ Address string }](in.t, p.Stdout.String())[0].Address
}
