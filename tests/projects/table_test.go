//go:build projects

package projects

import (
	"fmt"
	"math"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// row is one project's figures for one user.
type row struct {
	project         project
	user            string
	results         results
	excused         int
	outside, inside []cost
}

var table []row

func served() bool { return os.Getenv("SERVED") != "" }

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
	fmt.Fprintln(w, "project\tlanguage\tuser\ttests\tfail outside\tdiffer\toutside\tinside\tratio\tCPU ratio")
	wallRatios, cpuRatios := map[string][]float64{}, map[string][]float64{}
	for _, r := range table {
		times := "-\t-\t-\t-"
		if len(r.outside) > 0 {
			outside, inside := medianCost(r.outside), medianCost(r.inside)
			wall, cpu := inside.wall.Seconds()/outside.wall.Seconds(), inside.cpu.Seconds()/outside.cpu.Seconds()
			if served() {
				cpu = math.NaN() // the service's is not counted
			}
			times = fmt.Sprintf("%v\t%v\t%.2f\t%.2f", outside, inside, wall, cpu)
			wallRatios[r.user], cpuRatios[r.user] = append(wallRatios[r.user], wall), append(cpuRatios[r.user], cpu)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%d\t%s\n", r.project.name, r.project.language.name, r.user, len(r.results), r.results.count("fail"), r.excused, times)
	}
	for _, user := range []string{"root", "user"} {
		if wall := wallRatios[user]; len(wall) > 0 {
			fmt.Fprintf(w, "median ratio of %d projects as %s: %.2f (target: at most 1.10); of CPU time: %.2f\n", len(wall), user, median(wall), median(cpuRatios[user]))
		}
	}
}
