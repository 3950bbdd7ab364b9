package policy

import "strings"

// These are presets of their own, so that an upgrade grants the others nothing.

const smi = "nvidia-smi"

func inspectGPU() *Policy {
	p := inspect()
	p.name = "inspect-gpu"
	p.list(Ask, "", smi)
	p.guardSMI(Deny)
	return p
}

// developGPU allows whole commands only: each driver brings new options that set something.
func developGPU() *Policy {
	p := develop()
	p.name = "develop-gpu"
	others := Rule{key: smi, Program: smi, Decision: Ask, Reason: "can change the GPU's settings"}
	for _, form := range [][2]string{
		{"summary", ""}, {"list", "-L"}, {"list-gpus", "--list-gpus"}, {"q", "-q"}, {"query", "--query"}, {"topology", "topo -m"}, {"version", "--version"},
	} {
		r, words := Rule{key: smi + "-" + form[0], Program: smi, Exact: true, Decision: Allow, Reason: "only reads"}, strings.Fields(form[1])
		for _, word := range words {
			r.Args = append(r.Args, []string{word})
		}
		p.add(r)
		others.Except = append(others.Except, words)
	}
	p.add(others)
	p.guardSMI(Ask)
	return p
}

func (p *Policy) guardSMI(writing Decision) {
	p.guard(smi+"-writes", smi, writing, "it writes a file", "-f --filename --debug")
	p.guard(smi+"-repeats", smi, Deny, "repeating never ends; run nvidia-smi once", "--loop --loop-ms -l -lms")
}
