//go:build projects

package projects

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// row is one project's figures for one user.
type row struct {
	project                 project
	user                    string
	results                 results
	excused                 int
	outside, inside, served []cost
}

var table []row

func median[T time.Duration | float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func medianCost(costs []cost) cost {
	var wall, cpu []time.Duration
	for _, c := range costs {
		wall, cpu = append(wall, c.wall), append(cpu, c.cpu)
	}
	return cost{median(wall), median(cpu)}
}

func printTable() {
	if len(table) == 0 {
		return
	}
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer func() { _ = w.Flush() }()
	fmt.Fprintln(w, "project\tlanguage\tuser\ttests\tfail outside\tdiffer\toutside\tinside\tratio\twith a service\tratio")
	aloneRatios, servedRatios := map[string][]float64{}, map[string][]float64{}
	for _, r := range table {
		times := "-\t-\t-\t-\t-"
		if len(r.outside) > 0 {
			outside, inside, served := medianCost(r.outside), medianCost(r.inside), medianCost(r.served)
			alone, with := inside.wall.Seconds()/outside.wall.Seconds(), served.wall.Seconds()/outside.wall.Seconds()
			times = fmt.Sprintf("%v\t%v\t%.2f\t%.2f s\t%.2f", outside, inside, alone, served.wall.Seconds(), with)
			aloneRatios[r.user], servedRatios[r.user] = append(aloneRatios[r.user], alone), append(servedRatios[r.user], with)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%d\t%s\n", r.project.name, r.project.language.name, r.user, len(r.results), r.results.count("fail"), r.excused, times)
	}
	for _, user := range []string{"root", "user"} {
		if alone := aloneRatios[user]; len(alone) > 0 {
			fmt.Fprintf(w, "median ratio of %d projects as %s: %.2f, and with a service %.2f (target: at most 1.10)\n", len(alone), user, median(alone), median(servedRatios[user]))
		}
	}
}
