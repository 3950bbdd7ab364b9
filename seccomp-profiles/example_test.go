package profiles_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/opencontainers/runtime-spec/specs-go"

	profiles "agent-supervisor/seccomp-profiles"
)

func ExampleDefault() {
	var profile specs.LinuxSeccomp
	if err := json.Unmarshal([]byte(profiles.Default()), &profile); err != nil {
		log.Fatal(err)
	}
	fmt.Println(profile.DefaultAction)
	// Output: SCMP_ACT_ERRNO
}
