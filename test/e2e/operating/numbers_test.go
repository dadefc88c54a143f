package operating_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/l2agent/l2agent/extensions"
	"github.com/l2agent/l2agent/extensions/bundled"
	"github.com/l2agent/l2agent/extensions/ovn/metadata"
	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// The tests here take every number option from its table, and run its daemon with 0, the least above that, and the greatest.

// setting is an option with a value.
type setting struct{ section, name, value string }

func (s setting) String() string { return fmt.Sprintf("\n[%s]\n%s = %s\n", s.section, s.name, s.value) }

// verdictIn returns what --check-config has said of the setting.
func (s setting) verdictIn(report string) string {
	said := regexp.MustCompile(`(?i)\[`+s.section+`\] `+s.name+` = .*?: (.*)`).FindAllStringSubmatch(report, -1)
	if said == nil {
		return ""
	}
	return said[len(said)-1][1]
}

// optionsOf returns an extension's table.
func optionsOf(ext interface{ Name() string }) (table []config.Declaration) {
	if configurable, ok := ext.(extensions.Configurable); ok {
		for _, o := range configurable.Options() {
			table = append(table, config.Declaration{Section: cmp.Or(o.Section, ext.Name()), Option: config.Option{Name: o.Name, Default: o.Default, Set: o.Set}})
		}
	}
	return table
}

func l2agentOptions() []config.Declaration {
	table := config.L2Agent.Declarations()
	for _, define := range bundled.Definitions() {
		table = append(table, optionsOf(define())...)
	}
	return table
}

var statedRange = regexp.MustCompile(`from ([\d.]+) to (\d+)`)

// edges takes each number's range from its refusal of a word, which must therefore state one.
func edges(t *testing.T, table []config.Declaration) (all []setting) {
	for _, o := range table {
		stated := statedRange.FindStringSubmatch(fmt.Sprint(o.Set("many")))
		if stated == nil {
			_, err := strconv.ParseFloat(o.Default, 64)
			if isList := o.Set(o.Default+","+o.Default) == nil; err == nil && !isList {
				t.Errorf("[%s] %s refuses a word without saying what it takes", o.Section, o.Name)
			}
			continue
		}
		least := stated[1]
		if least == "0" {
			least = "1"
			if o.Set("0.001") == nil {
				least = "0.001"
			}
		}
		for _, value := range []string{"0", least, stated[2]} {
			all = append(all, setting{o.Section, o.Name, value})
		}
	}
	if len(all) == 0 {
		t.Fatal("the table has no numbers")
	}
	return all
}

// logModes give every option of the log an effect.
var logModes = []string{"", rotated + "size", rotated + "interval"}

const rotated = "\n[DEFAULT]\nuse_stderr = true\nlog_file = $state_path/rotated.log\nlog_rotation_type = "

// busModes add those of the bus.
var busModes = append(slices.Clone(logModes), "\n[oslo_messaging_rabbit]\nrabbit_transient_quorum_queue = true")

// serviceModes add the extensions that serve guests, at an address for documentation.
var serviceModes = append(slices.Clone(busModes), "\n[agent]\nextensions = dns_forwarder, metadata_path\n[ovs]\nbridge_mappings = meta:br-meta\n"+
	"[dns_forwarder]\nclient_dns_server_ports = 192.0.2.254:53\nupstream_dns_server_ports = 127.0.0.1:53\n"+
	"[metadata]\nlisten_address = 192.0.2.254\nmetadata_proxy_shared_secret = secret\n")

// trial is a daemon that is tried with one setting after another.
type trial struct {
	daemon *testlab.Process
	// modes are further settings. The first that gives an option an effect is used.
	modes []string
	// configure writes the daemon's files with more text in them, and returns a command that checks them.
	configure func(extra string) *exec.Cmd
	// work has the running daemon do its job.
	work func(setting)
}

// run returns the settings that have an effect in none of the modes.
func (tr trial) run(t *testing.T, settings []setting) (idle []setting) {
	for _, s := range settings {
		t.Logf("[%s] %s = %s", s.section, s.name, s.value)
		if !slices.ContainsFunc(tr.modes, func(mode string) bool { return tr.try(t, mode, s) }) {
			idle = append(idle, s)
		}
	}
	return idle
}

// try reports false if the setting has no effect in this mode.
func (tr trial) try(t *testing.T, mode string, s setting) bool {
	report, err := tr.configure(mode + s.String()).Output()
	if exit, refused := errors.AsType[*exec.ExitError](err); refused {
		if exit.ExitCode() != 2 || !strings.Contains(string(exit.Stderr), s.name) {
			t.Fatalf("it is not refused by name: %v\n%s", err, exit.Stderr)
		}
		return true
	}
	testlab.Check(t, err)
	switch verdict := s.verdictIn(string(report)); {
	case strings.HasPrefix(verdict, "no effect"), strings.Contains(string(report), s.name+": ignored"):
		return false
	case verdict != "honoured":
		t.Fatalf("the report lacks it:\n%s", report)
	}
	tr.daemon.Start()
	tr.work(s)
	tr.daemon.Signal(syscall.SIGTERM)
	testlab.Check(t, tr.daemon.Wait())
	return true
}

func (tr trial) runAll(t *testing.T, settings []setting) {
	if idle := tr.run(t, settings); len(idle) > 0 {
		t.Errorf("add a mode in which these have an effect:%s", idle)
	}
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("this starts a daemon many times")
	}
}

const (
	everything = "[agent]\ntunnel_types = vxlan\nl2_population = true\nextensions = dhcp, log, qos, local_ip\n" +
		"[securitygroup]\nfirewall_driver = openvswitch\n[network_log]\nlocal_output_log_base = $state_path/events.log\n"
	// remote has a port on another host, and so a tunnel.
	remote = "hosts: [{name: node1, tunnel_ip: 198.51.100.1}, {name: node2, tunnel_ip: 198.51.100.2}]\n" +
		"security_groups: [{id: open, rules: [{direction: ingress}, {direction: egress}]}]\nlogs: [{id: all}]\n" +
		"networks: [{id: n, network_type: vxlan, segmentation_id: 5}]\nsubnets: [{id: s, network_id: n, cidr: 203.0.113.0/24}]\n" +
		"ports:\n  - {id: far, network_id: n, host: node2, mac_address: 'fa:16:3e:00:00:09', fixed_ips: [203.0.113.9]}\n"
	inGroup = "security_groups: [open]"
)

func TestNumbersOfTheL2Agent(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	h.Write("network.yaml", remote+a.On("n", inGroup)+b.On("n", inGroup))
	h.AddBridge("br-int")
	agent := agentlab.Self(t, agentlab.AgentName)
	needNeutron := trial{
		daemon: h.Agent, modes: logModes,
		configure: func(extra string) *exec.Cmd {
			h.Configure(everything + extra)
			return h.Command(agent, "--check-config")
		},
		work: func(setting) {
			h.Control().AwaitReady()
			wire(t, h)
			h.Control().AwaitReady()
			h.Vsctl("del-port", a.Name, "--", "del-port", b.Name)
		},
	}.run(t, edges(t, l2agentOptions()))
	// The report says in every mode that this one has no effect.
	needNeutron = slices.DeleteFunc(needNeutron, func(s setting) bool { return s.name == "provider_vlan_id" })

	t.Run("with Neutron", func(t *testing.T) {
		skipIfShort(t)
		testlab.NeedPlatform(t, testlab.OwnServer)
		l := cloudlab.New(t, cloudlab.Options{Controller: true})
		h := agentlab.AddCompute(l, cloudlab.AgentConfig{L2Population: true, Firewall: "openvswitch"})
		h.Switch.AddBridge("br-meta")
		h.StartOurs()
		network := l.Controller.AddNetwork(cloudlab.Network{Type: "vxlan"}, "203.0.113.0/24")
		a, b := h.BootActive(network, cloudlab.Port{}), h.BootActive(network, cloudlab.Port{})
		h.Ours.Stop()
		trial{
			daemon: h.Ours, modes: serviceModes,
			configure: func(extra string) *exec.Cmd {
				h.Reconfigure(extra)
				return exec.Command(agent, append(h.Args, "--check-config")...)
			},
			work: func(setting) {
				h.Client.AwaitReady()
				l.Controller.UpdatePort(b.PortID, cloudlab.Port{AdminStateUp: new(false)})
				h.AwaitShut(b)
				l.Controller.AwaitStatus(b.PortID, "DOWN")
				l.Controller.UpdatePort(b.PortID, cloudlab.Port{AdminStateUp: new(true)})
				l.Controller.AwaitStatus(b.PortID, "ACTIVE")
				a.AwaitPing(b.IP)
			},
		}.runAll(t, needNeutron)
	})
}

// serve answers HTTP on a listener until stop is called.
func serve(l net.Listener, handler http.HandlerFunc) (stop func()) {
	server := &httptest.Server{Listener: l, Config: &http.Server{Handler: handler}}
	server.Start()
	return server.Close
}

// It is not parallel, as only one cloudlab.OVNHost can exist at a time.
func TestNumbersOfTheOVNAgent(t *testing.T) {
	skipIfShort(t)
	h := cloudlab.NewOVNHost(t, cloudlab.OVNOptions{})
	guest := h.Boot(h.AddNetwork(1, cloudlab.MetadataPort4+"/24"), "vm", "203.0.113.5/24")
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true, DialContext: guest.DialContext}}
	agent := agentlab.Self(t, "ovnagent")
	trial{
		daemon: h.Agent(agent, ""), modes: append(slices.Clone(logModes), "\n[metadata_rate_limiting]\nrate_limit_enabled = true"),
		configure: func(extra string) *exec.Cmd {
			h.Agent(agent, "[DEFAULT]\nagent_down_time = 0.3"+extra) // It paces the answer to a heartbeat.
			return exec.Command(agent, "--config-file", h.Dir+"/ovnagent.conf", "--check-config")
		},
		work: func(s setting) {
			ports := map[string]string{"listen_port": "80", "nova_metadata_port": "8775"}
			ports[s.name] = s.value
			defer serve(h.Listen("tcp", "127.0.0.1:"+ports["nova_metadata_port"]), func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.Header.Get("X-Instance-ID"))
			})()
			testlab.Eventually(t, "the guest's own metadata", func() bool {
				response, err := client.Get("http://" + net.JoinHostPort(cloudlab.MetadataListen4, ports["listen_port"]))
				if err != nil {
					guest.ForgetNeighbours()
					return false
				}
				defer func() { _ = response.Body.Close() }()
				body, _ := io.ReadAll(response.Body) // A part is no match.
				return string(body) == "vm"
			})
			h.OVN.Nbctl("--wait=sb", "sync")
			asked := strconv.Quote(h.OVN.Nbctl("get", "NB_Global", ".", "nb_cfg"))
			h.OVN.Sbctl("wait-until", "Chassis_Private", "hv1", `external_ids:"neutron:ovn-metadata-sb-cfg"=`+asked)
		},
	}.runAll(t, edges(t, append(config.OVNAgent.Declarations(), optionsOf(metadata.New())...)))
}

func TestNumbersOfTheMonitor(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	testlab.NeedPlatform(t, testlab.OwnServer)
	c, o := cloudlab.New(t, cloudlab.Options{Controller: true}).Controller, cloudlab.StartOVN(t, cloudlab.OVNOptions{NoNorthd: true})
	port := c.CreatePort(cloudlab.Port{NetworkID: c.AddNetwork(cloudlab.Network{Type: "vxlan"}).ID}).ID
	c.SQL("UPDATE ml2_port_bindings SET host = 'hv1', vif_type = 'ovs'")
	o.Nbctl("ls-add", "net", "--", "lsp-add", "net", port, "--", "set", "Logical_Switch_Port", port, "up=false",
		cloudlab.NeutronKey("device_owner", "compute:nova"), cloudlab.NeutronKey("device_id", port), cloudlab.NeutronKey("network_name", "neutron-net"))

	// It stands in for Keystone and Nova.
	var events atomic.Int64
	openStack := c.Listen("tcp", "127.0.0.1:0")
	defer serve(openStack, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/os-server-external-events") {
			events.Add(1)
			fmt.Fprint(w, `{"events": []}`)
			return
		}
		w.Header().Set("X-Subject-Token", "token")
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": [{"type": "compute", "endpoints": [{"interface": "public", "url": "http://%s"}]}]}}`, r.Host)
	})()

	state, monitor, up := testlab.TempDir(t), agentlab.Self(t, "ovnmonitor"), false
	args := []string{"--config-file", state + "/monitor.ini", "--config-dir", state}
	trial{
		daemon: c.Prepare("ovnmonitor", monitor, args...), modes: busModes,
		configure: func(extra string) *exec.Cmd {
			text := fmt.Sprintf("[DEFAULT]\nstate_path = %s\ntransport_url = %s\n[ovn]\novn_nb_connection = %s\novn_sb_connection = %s\n"+
				"[nova]\nauth_url = http://%s/v3\nuser_id = nova\npassword = x\n", state, cloudlab.BrokerURL, o.NB.Remote(), o.SB.Remote(), openStack.Addr())
			testlab.Check(t, os.WriteFile(args[1], []byte(text+c.QueueOptions()+extra), 0o600))
			return exec.Command(monitor, append(args, "--check-config")...)
		},
		work: func(setting) {
			testlab.Eventually(t, "the monitor to hold the lock", func() bool {
				_, metrics := testlab.Get(t, "unix", state+"/ovnmonitor.sock", "/metrics")
				return strings.Contains(metrics, "ovnmonitor_holds_lock 1") && strings.Contains(metrics, "ovnmonitor_ready 1")
			})
			before := events.Load()
			up = !up
			o.Nbctl("set", "Logical_Switch_Port", port, fmt.Sprint("up=", up))
			c.AwaitStatus(port, map[bool]string{true: "ACTIVE", false: "DOWN"}[up])
			testlab.Eventually(t, "an event for Nova", func() bool { return events.Load() > before })
		},
	}.runAll(t, edges(t, config.OVNMonitor.Declarations()))
}
