package audit_test

import (
	"errors"
	"fmt"
	"log"
	"os"

	"agent-supervisor/audit"
)

func Example() {
	dir, err := os.MkdirTemp("", "audit")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(recordAndRead(dir), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
	// Output:
	// denied: rm -rf /
	// intact: true
}

func recordAndRead(dir string) error {
	trail, err := audit.Open(dir, audit.Options{})
	if err != nil {
		return err
	}
	err = trail.Append(audit.Record{Event: audit.EventDenied, Layer: audit.LayerPolicy, Command: "rm -rf /"})
	if err := errors.Join(err, trail.Close()); err != nil {
		return err
	}
	for record, err := range audit.Query(dir, audit.Filter{Denials: true}) {
		if err != nil {
			return err
		}
		fmt.Println("denied:", record.Command)
	}
	report, err := audit.Verify(dir, audit.VerifyOptions{})
	fmt.Println("intact:", report.Problem == nil)
	return err
}
