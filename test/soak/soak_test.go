package main

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/lab"
	"github.com/l2agent/l2agent/internal/testlab/rig"
)

func TestMain(m *testing.M) {
	rig.BecomeAgent(newUnruly)
	m.Run()
}

func TestEveryFaultOnce(t *testing.T) {
	c := newCloud(lab.New(t, lab.Options{Controller: true}), 1)
	var schedule []fault
	for _, i := range c.dice.Perm(len(faults)) {
		schedule = append(schedule, faults[i])
	}
	c.run(schedule)
}
