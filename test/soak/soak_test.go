package main

import (
	"testing"

	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

func TestMain(m *testing.M) {
	agentlab.BecomeAgent(newFaulty)
	m.Run()
}

func TestEveryFaultOnce(t *testing.T) {
	c := newCloud(cloudlab.New(t, cloudlab.Options{Controller: true}), 1)
	var schedule []fault
	for _, i := range c.dice.Perm(len(faults)) {
		schedule = append(schedule, faults[i])
	}
	c.run(schedule)
}
