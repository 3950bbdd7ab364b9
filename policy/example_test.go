package policy_test

import (
	"fmt"
	"log"

	"agent-supervisor/policy"
)

func ExamplePolicy_DecideLine() {
	inspect, err := policy.Load("inspect", nil)
	if err != nil {
		log.Fatal(err)
	}
	env := policy.Environment{LookPath: func(name string) (string, bool) { return "/usr/bin/" + name, true }}
	for _, line := range []string{"df -h", "find . -delete"} {
		fmt.Printf("%s: %s\n", line, inspect.DecideLine(line, env).Decision)
	}
	// Output:
	// df -h: ask
	// find . -delete: deny
}
