package main

import (
	"context"
	"os"
	"time"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
)

// moodVariable names a file that holds "panic" or "hang" while the extension is to misbehave.
const moodVariable = "SOAK_MOOD"

// unruly is an extension that all traffic passes through.
type unruly struct{ api *extensions.API }

func newUnruly() extensions.Extension { return &unruly{} }

func (*unruly) Name() string                     { return "unruly" }
func (e *unruly) ConsumeAPI(api *extensions.API) { e.api = api }
func (*unruly) Initialize(context.Context) error { return nil }

func (*unruly) Needs() extensions.Needs {
	return extensions.Needs{Stages: []extensions.Stage{extensions.Egress}}
}

func (e *unruly) HandlePort(ctx context.Context, p extensions.Port) error {
	hook := e.api.Hook(extensions.Egress)
	defer misbehave()
	return e.api.RequestIntBr().SetFlows(ctx, p.Scope(),
		flow.Flow{Table: hook.Table, Priority: 1, Match: flow.Match{p.From()}, Actions: flow.Actions{hook.Next()}})
}

func (*unruly) DeletePort(context.Context, extensions.Port) error {
	misbehave()
	return nil
}

// misbehave heeds no deadline.
func misbehave() {
	for {
		switch mood, _ := os.ReadFile(os.Getenv(moodVariable)); string(mood) {
		case "panic":
			panic("as the schedule asks")
		case "hang":
			time.Sleep(10 * time.Millisecond)
		default:
			return
		}
	}
}
