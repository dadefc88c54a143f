package main

import (
	"context"
	"os"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// faultVariable names a file that holds "panic" or "hang" while the extension is to misbehave.
const faultVariable = "SOAK_FAULT"

// faulty is an extension that all traffic passes through.
type faulty struct{ api *extensions.API }

func newFaulty() extensions.Extension { return &faulty{} }

func (*faulty) Name() string                     { return "faulty" }
func (e *faulty) ConsumeAPI(api *extensions.API) { e.api = api }
func (*faulty) Initialize(context.Context) error { return nil }

func (*faulty) Needs() extensions.Needs {
	return extensions.Needs{Stages: []extensions.Stage{extensions.Egress}}
}

func (e *faulty) HandlePort(ctx context.Context, p extensions.Port) error {
	hook := e.api.Hook(extensions.Egress)
	defer misbehave()
	return e.api.RequestIntBr().SetFlows(ctx, p.Scope(),
		flow.Flow{Table: hook.Table, Priority: 1, Match: flow.Match{p.From()}, Actions: flow.Actions{hook.Next()}})
}

func (*faulty) DeletePort(context.Context, extensions.Port) error {
	misbehave()
	return nil
}

// misbehave heeds no deadline.
func misbehave() {
	for {
		switch failure, _ := os.ReadFile(os.Getenv(faultVariable)); string(failure) {
		case "panic":
			panic("as the schedule asks")
		case "hang":
			time.Sleep(10 * time.Millisecond)
		default:
			return
		}
	}
}
