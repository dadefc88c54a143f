package cloudlab

import (
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/l2agent/l2agent/internal/testlab"
)

// ChassisOptions adjust a chassis. The zero value gives the rootless dummy datapath.
type ChassisOptions struct {
	// Switch is passed to testlab. With a Netns, ovn-controller runs there too, and br-int moves real packets.
	Switch testlab.SwitchOptions
	// ExternalIDs are further settings, such as "ovn-bridge-mappings=physnet1:br-ex". They override the defaults.
	ExternalIDs []string
}

// Chassis is a switch with ovn-controller. Its system-id and hostname are its name.
type Chassis struct {
	*testlab.Switch
	Name       string
	Controller *testlab.Process

	ovn *OVN
}

var encaps atomic.Uint32

// AddChassis starts a chassis, and waits until it has br-int and has registered.
func (o *OVN) AddChassis(name string, opts ChassisOptions) *Chassis {
	o.t.Helper()
	testlab.Need(o.t, "ovn-controller")
	c := &Chassis{Switch: testlab.StartSwitchWith(o.t, opts.Switch), Name: name, ovn: o}
	settings := []string{
		"system-id=" + name, "hostname=" + name, fmt.Sprintf("ovn-remote=%q", o.SB.Remote()),
		"ovn-encap-type=geneve", fmt.Sprint("ovn-encap-ip=192.0.2.", encaps.Add(1)%250+1),
	}
	if opts.Switch.Netns != "" {
		settings = append(settings, "ovn-bridge-datapath-type="+testlab.Datapath())
	}
	c.Configure(append(settings, opts.ExternalIDs...)...)

	env := append(c.Env(), "OVN_RUNDIR="+c.Dir, "OVN_SYSCONFDIR="+c.Dir)
	command := daemon(env, "ovn-controller", c.DB(), "--pidfile")
	if netns := opts.Switch.Netns; netns != "" {
		command = daemon(env, "ip", "netns", "exec", netns, testlab.Program("ovn-controller"), c.DB(), "--pidfile")
	}
	c.Controller = testlab.NewProcess(o.t, filepath.Join(c.Dir, "ovn-controller.log"), command, func() bool {
		_, err := c.TryVsctl("br-exists", "br-int")
		return err == nil && o.Sbctl("--bare", "--columns=name", "find", "Chassis_Private", fmt.Sprintf("name=%q", name)) != ""
	})
	c.Controller.Start()
	return c
}

// Configure sets keys of the switch's external_ids, each written "key=value" as for ovs-vsctl.
func (c *Chassis) Configure(settings ...string) {
	c.ovn.t.Helper()
	args := []string{"set", "Open_vSwitch", "."}
	for _, setting := range settings {
		args = append(args, "external_ids:"+setting)
	}
	c.Vsctl(args...)
}

// Plug adds an internal interface to br-int, which makes ovn-controller claim a logical port.
func (c *Chassis) Plug(device, logicalPort string) {
	c.ovn.t.Helper()
	c.Vsctl("add-port", "br-int", device, "--", "set", "Interface", device, "type=internal", "external_ids:iface-id="+logicalPort)
}

// Unplug undoes Plug.
func (c *Chassis) Unplug(device string) {
	c.ovn.t.Helper()
	c.Vsctl("del-port", "br-int", device)
}

// Leave ends ovn-controller in the orderly way, which deletes its Chassis and Chassis_Private rows.
func (c *Chassis) Leave() {
	c.ovn.t.Helper()
	c.ovn.Run("ovs-appctl", "-t", filepath.Join(c.Dir, fmt.Sprintf("ovn-controller.%d.ctl", c.Controller.PID())), "exit")
	_ = c.Controller.Wait() // Its rows tell how it went.
}
