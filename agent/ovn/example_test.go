package ovn_test

import (
	"context"

	agent "github.com/l2agent/l2agent/agent/ovn"
	"github.com/l2agent/l2agent/extensions/ovn"
	"github.com/l2agent/l2agent/extensions/ovn/metadata"
)

type logicalSwitch struct {
	Name string `ovsdb:"name"`
	Team string `ovsdb:"external_ids:team"`
}

// teams logs the logical switches of one team.
type teams struct {
	api      *ovn.API
	switches ovn.Table[logicalSwitch]
}

func (*teams) Name() string                     { return "teams" }
func (t *teams) ConsumeAPI(api *ovn.API)        { t.api = api }
func (*teams) Initialize(context.Context) error { return nil }
func (*teams) Start(context.Context) error      { return nil }

func (t *teams) Tables() []ovn.Declaration {
	t.switches = ovn.Table[logicalSwitch]{
		Database: ovn.Northbound, Name: "Logical_Switch",
		Where: []ovn.Condition{ovn.KeyEqual("external_ids", "team", "blue")},
		OnEvent: func(_ context.Context, e ovn.Event[logicalSwitch]) error {
			t.api.Log().WithField("switch", e.Row().Name).WithField("gone", e.New == nil).Info("the team's switches changed")
			return nil
		},
	}
	return []ovn.Declaration{t.switches.Declare()}
}

func Example() {
	agent.Main(metadata.New, func() ovn.Extension { return &teams{} })
}
