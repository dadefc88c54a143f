package extensions_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/l2agent/l2agent/bridge"
	"github.com/l2agent/l2agent/bridge/flow"
	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/rpc"
	"github.com/l2agent/l2agent/rpc/resource"
)

// The examples without output are parts of callbacks. api comes from ConsumeAPI, and ctx and port from the callback.
var (
	api  *extensions.API
	ctx  context.Context
	port extensions.Port
)

// A frame goes to the host with that address, whichever port its tunnel has.
func ExamplePeer_Send() {
	peer := extensions.Peer{Type: resource.VXLAN, IP: netip.MustParseAddr("198.51.100.2")} // From API.Peers.
	network := extensions.Network{LocalVLAN: 7}                                            // From API.Networks.
	hook := extensions.Hook{Table: 130}                                                    // From API.Hook(extensions.ToTunnels).
	f := flow.Flow{Table: hook.Table, Priority: 1, Match: flow.Match{network.Leaving()}, Actions: flow.Actions{flow.PopVLAN{}, peer.Send(5000)}}
	fmt.Println(f.Validate(), f.Match)
	// Output:
	// <nil> dl_vlan=7
}

// In HandleRemotePorts.
func ExampleAPI_RemotePorts() {
	remote, err := api.RemotePorts(port.NetworkID)
	if errors.Is(err, extensions.ErrNoL2Population) {
		api.SetProblem(err)
	}
	for _, p := range remote.Ports {
		fmt.Println(p.MAC, "is on", p.Peer.IP)
	}
}

// With Needs{GeneveOptions: []GeneveOption{{Class: 0xffff, Type: 1}}}, a flow of ToTunnels can stamp what leaves.
func ExampleAPI_GeneveFields() {
	hook := api.Hook(extensions.ToTunnels)
	stamp := flow.SetField{Field: api.GeneveFields()[0], Value: flow.Uint(42)}
	fmt.Println(flow.Flow{Table: hook.Table, Priority: 1, Actions: flow.Actions{stamp, hook.Next()}})
}

// With Needs{Bridges: []string{"br-far"}}, this leads all that comes from br-int into a tunnel.
func ExampleAPI_SetPorts() {
	own, err := api.RequestOwnBr("br-far")
	if err != nil {
		return
	}
	scope := bridge.NamedScope("way out")
	tunnel := extensions.OwnPort{Bridge: own.Name(), Name: "gre-far", Type: extensions.GRE, Remote: netip.MustParseAddr("192.0.2.1"), Key: 7}
	numbers, err := api.SetPorts(scope, append(extensions.PatchPair(api.RequestIntBr(), "int-far", own, "far-int"), tunnel)...)
	if err == nil {
		err = own.SetFlows(ctx, scope, flow.Flow{Match: flow.Match{flow.InPort(numbers[1])}, Actions: flow.Actions{flow.Output{Port: numbers[2]}}})
	}
	fmt.Println(err)
}

// In HandlePort: the first 128 bytes of all that the port gets go to a port of the extension's. The mirror goes with the port.
func ExampleAPI_SetMirrors() {
	fmt.Println(api.SetMirrors(port.Scope(), extensions.Mirror{Name: port.ID, To: []extensions.Port{port}, Output: "int-far", MaxLen: 128}))
}

// With Needs{Zones: true, VLANs: 1}.
func ExampleAPI_Zone() {
	fmt.Printf("actions=ct(commit,zone=%d),mod_vlan_vid:%d\n", api.Zone(port.Network()), api.VLANs()[0])
}

// A flow of Ingress that moves a port's datagrams to another network, whose groups then judge them.
func ExampleNetwork_Forward() {
	other := api.Networks()[0]
	fmt.Println(flow.Flow{
		Table: api.Hook(extensions.Ingress).Table, Priority: 1, Match: flow.Match{port.From(), flow.IPv4(), flow.UDP()},
		Actions: flow.Actions{extensions.KeepConnection(), other.Forward()},
	})
}

// In HandlePort: the port's ARP goes to HandlePacket.
func ExampleAPI_Punt() {
	punt, err := api.Punt(ctx, port, "arp")
	if err == nil {
		err = api.RequestIntBr().SetFlows(ctx, port.Scope(), flow.Flow{
			Table: api.Hook(extensions.Egress).Table, Priority: 1, Match: flow.Match{port.From(), flow.ARP()}, Actions: flow.Actions{punt},
		})
	}
	fmt.Println(err)
}

// A flow of Accepted that learns, in the extension's register, which of the port's groups allow a connection.
func ExampleWithVerdicts() {
	hook := api.Hook(extensions.Accepted)
	f := flow.Flow{Table: hook.Table, Priority: 1, Match: flow.Match{port.Filter()}, Actions: flow.Actions{flow.Resubmit{Table: api.Tables()[0]}}}
	fmt.Println(extensions.WithVerdicts(f, api.Registers()[0], port.SecurityGroups...))
}

// In HandlePort.
func ExampleAPI_SetPortQoS() {
	fmt.Println(api.SetPortQoS(port, extensions.PortQoS{Policing: extensions.Limit{Kbps: 10_000}}))
}

// In Run: edits join the callbacks' queue, and take effect together.
func ExampleAPI_Do() {
	err := api.Do(ctx, func(ctx context.Context) error {
		return api.RequestIntBr().SetFlows(ctx, bridge.NamedScope("bans"), flow.Text("table=200,priority=1,udp,tp_dst=69,actions=drop"))
	})
	api.SetProblem(err)
}

// In Run. Package rpc has the examples of what to do on the bus.
func ExampleAPI_Bus() {
	bus, err := api.Bus()
	if err == nil {
		err = rpc.Cast(ctx, bus, rpc.Target{Topic: "my_plugin"}, "hello", struct{}{})
	}
	fmt.Println(err)
}

func ExampleAPI_StateDir() {
	dir, err := api.StateDir()
	if err == nil && !api.Host().DryRun {
		err = os.WriteFile(filepath.Join(dir, "seen"), []byte(port.ID), 0o600)
	}
	fmt.Println(err)
}

// Both show in "agentctl extensions".
func ExampleAPI_Counter() {
	api.Counter("odd_ports", "Ports without an address.").Add(1)
	api.SetPortProblem(port, errors.New("it has no address; give it one"))
}

func ExampleHost_CheckFlow() {
	host := extensions.Host{IntegrationBridge: "br-int"} // From API.Host.
	err := host.CheckFlow("br-int", flow.Flow{Priority: 20, Actions: flow.Actions{flow.Normal()}})
	fmt.Println(errors.Is(err, bridge.ErrBypassesFilters))
	// Output:
	// true
}
