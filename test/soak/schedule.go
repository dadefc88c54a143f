package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
)

// pick draws one of a list that is not empty. All chance in a run comes from c.dice, and no draw depends on timing.
func pick[T any](c *cloud, from []T) T { return from[c.dice.IntN(len(from))] }

func (c *cloud) draw(from []fault, count int) (schedule []fault) {
	var weighted []fault
	for _, f := range from {
		weighted = append(weighted, slices.Repeat([]fault{f}, f.weight)...)
	}
	for range count {
		schedule = append(schedule, pick(c, weighted))
	}
	return schedule
}

func (c *cloud) run(schedule []fault) {
	began := time.Now()
	counts := map[string]int{}
	for i, f := range schedule {
		h := c.hosts[0]
		if !f.endsAgent {
			h = pick(c, c.hosts)
		}
		c.story = []string{fmt.Sprintf("%d. %s: %s", i+1, h.Name, f.name)}
		at := time.Now()
		c.traffic.allowLoss(f.stopsTraffic)
		f.run(c, h)
		c.verify(f.losesNews)
		c.trimLogs()
		counts[f.name]++
		c.t.Logf("%s (%.1f s)", strings.Join(c.story, "; "), time.Since(at).Seconds())
	}
	c.t.Logf("%d faults in %s; %s", len(schedule), time.Since(began).Round(time.Second), c.traffic.summary())
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		c.t.Logf("%5d %s", counts[name], name)
	}
	for _, h := range c.hosts {
		c.t.Logf("%s: the agent began with %s and ended with %s", h.Name, h.baseline, c.usage(h))
	}
}

// tell adds to the story of the present step.
func (c *cloud) tell(format string, args ...any) {
	c.story = append(c.story, fmt.Sprintf(format, args...))
}

func (c *cloud) fail(err error) {
	for _, h := range c.hosts {
		counters, _ := h.Switch.TryAppctl("coverage/show")
		drops := slices.DeleteFunc(strings.Split(counters, "\n"), func(line string) bool { return !strings.Contains(line, "drop") })
		ports, _ := h.Switch.TryAppctl("dpctl/show", "-s")
		c.t.Logf("%s's switch:\n%s\n%s\n%[1]s's agent:\n%[4]s", h.Name, strings.Join(drops, "\n"), ports, h.Ours.Tail(40))
	}
	c.t.Fatalf("%s\n%v", strings.Join(c.story, "; "), err)
}

func (c *cloud) check(err error) {
	if err != nil {
		c.fail(err)
	}
}

// until waits for a check to pass, and fails with its last complaint.
func (c *cloud) until(limit time.Duration, check func() error) {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		late := time.Now().After(deadline)
		if err := check(); err == nil {
			return
		} else if late {
			c.fail(err)
		}
		time.Sleep(pause)
	}
}

// verify is all that must hold after a step. News that the server never sent takes the timed resync.
func (c *cloud) verify(newsLost bool) {
	limit := 2 * testlab.Patience
	if newsLost {
		limit += 2 * fullSyncInterval
	}
	c.until(limit, c.checkStatuses)
	for _, h := range c.hosts {
		c.until(limit, func() error { return c.checkAgainstFresh(h) })
		c.check(h.checkForeignFlows())
		c.until(testlab.Patience, func() error { return c.checkUsage(h) })
	}
	c.until(testlab.Patience, c.traffic.settle())
	c.probeRule()
	c.check(c.traffic.leak())
	for _, h := range c.hosts {
		h.freed = false
	}
}
