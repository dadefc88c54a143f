package ovn_test

import (
	"context"
	"fmt"
	"maps"

	"github.com/l2agent/l2agent/extensions/ovn"
)

// api comes from ConsumeAPI.
var api *ovn.API

type logicalSwitch struct {
	Name string `ovsdb:"name"`
	Team string `ovsdb:"external_ids:team"`
}

// In Tables: the switches of one team, and a task that counts them once all changes are in.
func ExampleTable() {
	var switches ovn.Table[logicalSwitch]
	switches = ovn.Table[logicalSwitch]{
		Database: ovn.Northbound, Name: "Logical_Switch", Where: []ovn.Condition{ovn.KeyEqual("external_ids", "team", "blue")},
		OnEvent: func(context.Context, ovn.Event[logicalSwitch]) error {
			api.Schedule("count", func(context.Context) error {
				api.Gauge("switches", "The team's switches.").Set(float64(len(maps.Collect(switches.Rows()))))
				return nil
			})
			return nil
		},
	}
	fmt.Println([]ovn.Declaration{switches.Declare()})
}
