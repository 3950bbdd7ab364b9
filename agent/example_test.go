package agent_test

import (
	"fmt"

	"agent-supervisor/agent"
)

// A tool gets only arguments that fit its Spec.
func ExampleSpec_Parse() {
	weather := agent.Spec{Name: "weather", Params: []agent.Param{{Name: "city", Description: "Where to look", Required: true}}}
	args, err := weather.Parse(`{"city": "Oslo"}`)
	fmt.Println(args["city"], err)
	_, err = weather.Parse(`{}`)
	fmt.Println("refused:", err != nil)
	// Output:
	// Oslo <nil>
	// refused: true
}
