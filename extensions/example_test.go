package extensions_test

import (
	"fmt"

	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc/resource"
)

// A flow that marks what a port sends, and passes it on.
func ExampleHook() {
	hook := extensions.Hook{Table: 130, NextTable: 131} // From API.Hook(extensions.Egress).
	p := extensions.Port{OFPort: 3}                     // From HandlePort.
	fmt.Println(flow.Flow{
		Table: hook.Table, Priority: 1, Match: flow.Match{p.From(), flow.IPv4()},
		Actions: flow.Actions{flow.SetField{Field: flow.FieldDSCP, Value: flow.Uint(26)}, hook.Next()},
	})
	// Output:
	// table=130, priority=1,ip,in_port=3 actions=set_field:26->ip_dscp,resubmit(,131)
}

// The same MAC address may be on two networks, so the match has both.
func ExamplePort_To() {
	p := extensions.Port{Port: resource.Port{MAC: resource.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}}, LocalVLAN: 7}
	fmt.Println(p.To())
	// Output:
	// dl_dst=fa:16:3e:00:00:01,reg6=0x7
}

// The agent calls Set with the operator's value, and puts the file and line before its error.
func ExampleOption() {
	var mark int
	option := extensions.Option{Name: "mark", Default: "26", Help: "The DSCP of all guests' packets.", Set: extensions.Int(&mark, 0, 63)}
	fmt.Println(option.Set("64"))
	if option.Set("46") == nil {
		fmt.Println(mark)
	}
	// Output:
	// "64" is not a whole number from 0 to 63
	// 46
}
