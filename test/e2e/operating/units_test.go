package operating_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

// stranger is the user and the group of files that are not root's, as Neutron's are not.
const stranger = 65534

// unit plays systemd's part for one daemon.
type unit struct {
	t *testing.T
	// program is a script that starts the daemon with the unit's user and capabilities.
	program, text string

	mu    sync.Mutex
	heard string
}

func newUnit(t *testing.T, name string) *unit {
	t.Helper()
	testlab.NeedRoot(t)
	testlab.Need(t, "setpriv", "systemd-analyze")
	dir := testlab.TempDir(t)
	testlab.Check(t, os.Chmod(dir, 0o755))
	u := &unit{t: t, program: filepath.Join(dir, name+".sh"), text: read(t, root, "packaging/systemd", name+".service")}

	// Another user could not follow a link to the test program.
	daemon := filepath.Join(dir, name)
	testlab.Check(t, os.WriteFile(daemon, []byte(read(t, "/proc/self/exe")), 0o755))
	testlab.Check(t, os.WriteFile(daemon+".service", []byte(strings.ReplaceAll(u.text, "/usr/bin/"+name, daemon)), 0o644))
	if out := testlab.Run(t, exec.Command("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", daemon+".service")); out != "" || u.setting("Type") != "notify" {
		t.Errorf("%s.service: %s", name, out)
	}

	confine := "--no-new-privs --inh-caps=-all --bounding-set=-all"
	for capability := range strings.FieldsSeq(u.setting("CapabilityBoundingSet")) {
		confine += ",+" + strings.ToLower(strings.TrimPrefix(capability, "CAP_"))
	}
	if strings.Contains(u.text, "\nUser=") {
		confine += fmt.Sprintf(" --reuid=%d --regid=%[1]d --clear-groups", stranger)
	}
	script := fmt.Sprintf("#!/bin/sh\nHOME=/ NOTIFY_SOCKET=%s/notify WATCHDOG_USEC=%s000000 exec setpriv %s %s \"$@\"\n", dir, u.setting("WatchdogSec"), confine, daemon)
	testlab.Check(t, os.WriteFile(u.program, []byte(script), 0o755))

	socket, err := net.ListenPacket("unixgram", dir+"/notify")
	testlab.Check(t, err)
	testlab.Check(t, os.Chmod(dir+"/notify", 0o666))
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for buf := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(buf)
			if err != nil {
				return
			}
			u.mu.Lock()
			u.heard += string(buf[:n]) + "\n"
			u.mu.Unlock()
		}
	}()
	return u
}

func (u *unit) setting(name string) string {
	found := regexp.MustCompile(`(?m)^` + name + `=(.*)$`).FindStringSubmatch(u.text)
	if found == nil {
		u.t.Fatalf("the unit has no %s", name)
	}
	return found[1]
}

// await waits for a message that comes after the one that it last waited for.
func (u *unit) await(message string) {
	u.t.Helper()
	testlab.Eventually(u.t, message, func() (found bool) {
		u.mu.Lock()
		defer u.mu.Unlock()
		_, after, found := strings.Cut(u.heard, message)
		if found {
			u.heard = after
		}
		return found
	})
}

// stop expects the daemon to get over a SIGHUP, feed the watchdog, and end well.
func (u *unit) stop(daemon *testlab.Process) {
	u.t.Helper()
	daemon.Signal(syscall.SIGHUP)
	u.await("WATCHDOG=1")
	u.await("WATCHDOG=1")
	daemon.Signal(syscall.SIGTERM)
	u.await("STOPPING=1")
	testlab.Check(u.t, daemon.Wait())
}

func TestUnitOfTheL2Agent(t *testing.T) {
	t.Parallel()
	u := newUnit(t, "l2agent")
	h := agentlab.NewHost(t, u.program)
	h.Write("network.yaml", network)
	h.AddBridge("br-int")
	for _, name := range []string{"", "db.sock", "br-int.mgmt", "l2agent.conf"} {
		testlab.Check(t, os.Chown(h.Path(name), stranger, stranger))
	}
	h.OVSDB.Freeze()
	h.Agent.Start()
	u.await("STATUS=starting")
	u.await("EXTEND_TIMEOUT_USEC=")
	h.OVSDB.Thaw()
	u.await("READY=1")
	wire(t, h)
	u.stop(h.Agent)

	// On saved state the boot goes on, although the agent is not ready.
	h.Write("network.yaml", "networks: [\n")
	h.Agent.Start()
	u.await("READY=1")
	h.Control().AwaitProblem("saved state")
	if code, body := testlab.Get(t, "unix", h.Socket(), "/readyz"); code != http.StatusServiceUnavailable {
		t.Errorf("/readyz gives %d: %s", code, body)
	}
	u.stop(h.Agent)
}

func TestUnitOfTheMonitor(t *testing.T) {
	t.Parallel()
	u, o, state := newUnit(t, "ovnmonitor"), cloudlab.StartOVN(t, cloudlab.OVNOptions{}), testlab.TempDir(t)
	testlab.Run(t, exec.Command("chown", "-R", strconv.Itoa(stranger), state, o.Dir))
	monitor := testlab.NewProcess(t, state+"/log", func() *exec.Cmd {
		cmd := exec.Command(u.program, "--state_path", state, "--config-file", os.DevNull, "--config-dir", state)
		cmd.Env = append(os.Environ(), "OS_OVN__OVN_NB_CONNECTION="+o.NB.Remote(), "OS_OVN__OVN_SB_CONNECTION="+o.SB.Remote(),
			"OS_DEFAULT__TRANSPORT_URL=rabbit://"+listen(t).Addr().String()+"/")
		return cmd
	}, nil)
	monitor.Start()
	u.await("READY=1")
	o.Nbctl("ls-add", "net", "--", "lsp-add", "net", "port")
	socket := state + "/ovnmonitor.sock"
	testlab.Eventually(t, "the monitor to see the port", func() bool {
		_, metrics := testlab.Get(t, "unix", socket, "/metrics")
		return strings.Contains(metrics, `ovnmonitor_ports{status="DOWN"} 1`) && strings.Contains(metrics, "ovnmonitor_holds_lock 1")
	})
	checkMetrics(t, "ovnmonitor", socket)
	if open := listening(t, monitor.PID()); len(open) > 0 {
		t.Errorf("the monitor listens on %s", open)
	}
	u.stop(monitor)
}

func TestUnitOfTheOVNAgent(t *testing.T) {
	t.Parallel()
	testlab.Need(t, "haproxy")
	u, h := newUnit(t, "ovnagent"), cloudlab.NewOVNHost(t, cloudlab.OVNOptions{})
	if found := regexp.MustCompile(`(?m)^(Protect|Private|Read\w+Paths|InaccessiblePaths|Bind|Root|Temporary|Mount|Dynamic|Proc).*`).FindString(u.text); found != "" {
		t.Errorf("%s would hide the namespaces from the host", found)
	}
	nova := &httptest.Server{Listener: h.Listen("tcp", "127.0.0.1:0"), Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Instance-ID")) }),
	}}
	nova.Start()
	defer nova.Close()
	agent := h.Agent(u.program, fmt.Sprintf("[DEFAULT]\nnova_metadata_port = %d", nova.Listener.Addr().(*net.TCPAddr).Port))
	n := h.AddNetwork(1, cloudlab.MetadataPort4+"/24")
	guest := h.Boot(n, "vm", "203.0.113.5/24")
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true, DialContext: guest.DialContext}}
	awaitAnswer := func(want string) {
		t.Helper()
		testlab.Eventually(t, "the answer "+want, func() bool {
			response, err := client.Get("http://" + cloudlab.MetadataListen4)
			if err != nil {
				guest.ForgetNeighbours()
				return false
			}
			defer func() { _ = response.Body.Close() }()
			body, _ := io.ReadAll(response.Body) // A part is no match.
			return string(body) == want
		})
	}
	testlab.Check(t, os.Chown(h.StatePath, stranger, stranger))
	agent.Start()
	u.await("READY=1")
	awaitAnswer("vm")
	checkMetrics(t, "ovnagent", h.StatePath+"/ovnagent.sock")
	u.stop(agent)

	// The namespace has outlived the agent. Put in it what the Python agent leaves: another user's HAProxy.
	write := func(name, text string) string {
		path := filepath.Join(h.StatePath, name)
		testlab.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testlab.Check(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	config := write("ovn-metadata-proxy/"+n.ID+".conf", fmt.Sprintf("global\n maxconn 16\n uid %d\nlisten l\n mode http\n bind %s:80\n"+
		" http-request return status 200 content-type text/plain string haproxy\n", stranger, cloudlab.MetadataListen4))
	haproxy := h.Start("haproxy", "nsenter", "--net=/run/netns/"+n.Namespace(), testlab.Program("haproxy"), "-f", config)
	write("external/pids/"+n.ID+".pid.haproxy", strconv.Itoa(haproxy.PID()))
	awaitAnswer("haproxy")
	agent.Start()
	awaitAnswer("vm")

	h.OVN.Nbctl("lsp-del", guest.PortID)
	testlab.Eventually(t, "the namespace to go with its last port", func() bool { return len(h.Namespaces()) == 0 })
}
