// Package metadata_test runs the OVN agent's metadata service between real guests, a real OVN and a stand-in
// for Nova. The tests take turns, as they share /run/netns.
package metadata_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/daemon/control"
	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/agentlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	secret           = "s3cret"
	subnet4, subnet6 = cloudlab.MetadataPort4 + "/24", cloudlab.MetadataPort6 + "/64"
	v4, v6           = cloudlab.MetadataListen4, cloudlab.MetadataListen6
)

func TestMain(m *testing.M) {
	agentlab.BecomeAgent()
	cloudlab.IsolateProgram()
	os.Exit(m.Run())
}

// nova stands in for Nova's metadata service, which cannot run here. It checks the signature as Nova does.
type nova struct {
	*httptest.Server
	last    atomic.Pointer[http.Request]
	release chan struct{}
}

var userData = bytes.Repeat([]byte("0123456789abcde\n"), 1<<14)

func (n *nova) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.last.Store(r)
	instance := r.Header.Get("X-Instance-ID")
	signature := hmac.New(sha256.New, []byte(secret))
	signature.Write([]byte(instance))
	if r.Header.Get("X-Instance-ID-Signature") != fmt.Sprintf("%x", signature.Sum(nil)) {
		http.Error(w, "wrong signature", http.StatusForbidden)
		return
	}
	switch r.URL.Path {
	case "/user-data":
		_, _ = w.Write(userData)
	case "/empty":
	case "/echo":
		_, _ = io.Copy(w, r.Body)
	case "/moved":
		http.Redirect(w, r, "/", http.StatusFound)
	case "/broken":
		_, _ = w.Write(userData)
		panic(http.ErrAbortHandler)
	case "/held":
		select {
		case <-n.release:
			_, _ = io.WriteString(w, "late")
		case <-r.Context().Done():
		}
	default:
		_, _ = fmt.Fprint(w, instance, " ", r.Header.Get("X-Tenant-ID"), " ", r.Header.Get("X-Forwarded-For"))
	}
}

// world is a host, its agent and Nova.
type world struct {
	*cloudlab.OVNHost
	t     *testing.T
	nova  *nova
	agent *testlab.Process
}

// newWorld starts neither Nova nor the agent.
func newWorld(t *testing.T, opts cloudlab.OVNOptions) *world {
	w := &world{OVNHost: cloudlab.NewOVNHost(t, opts), t: t, nova: &nova{release: make(chan struct{})}}
	w.nova.Server = &httptest.Server{Listener: w.Listen("tcp", "127.0.0.1:0"), Config: &http.Server{Handler: w.nova}}
	t.Cleanup(w.nova.Close)
	return w
}

func start(t *testing.T, configuration string) *world {
	w := newWorld(t, cloudlab.OVNOptions{})
	w.nova.Start()
	w.launch(configuration)
	return w
}

// launch starts the agent, in the place of any that is running.
func (w *world) launch(configuration string) {
	w.t.Helper()
	if w.agent != nil {
		w.agent.Stop()
	}
	agent := w.Agent(agentlab.Self(w.t, "ovnagent"), fmt.Sprintf("[DEFAULT]\nnova_metadata_port = %d\nmetadata_proxy_shared_secret = %s\n%s",
		w.nova.Listener.Addr().(*net.TCPAddr).Port, secret, configuration))
	w.agent = agent
	agent.Launch()
	w.t.Cleanup(func() {
		if log := agent.Log(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") || strings.Contains(log, secret) {
			w.t.Errorf("the agent's log has a race, a panic or the secret:\n%s", log)
		}
	})
}

func (w *world) socket() string { return filepath.Join(w.StatePath, "ovnagent.sock") }

func (w *world) status() control.OVNAgentStatus {
	status, _ := control.NewClient(w.socket()).OVNAgentStatus(w.t.Context()) // It is empty until the agent answers.
	return status
}

func (w *world) eventually(what string, ok func() bool) {
	w.t.Helper()
	testlab.Within(w.t, 2*testlab.Patience, what, ok)
}

func (w *world) awaitReady() {
	w.t.Helper()
	w.eventually("the agent to be ready and idle", func() bool {
		s := w.status()
		return s.State == control.Ready && s.Extensions[0].Queued == 0
	})
}

func (w *world) awaitProblem(text string) {
	w.t.Helper()
	w.eventually("the problem: "+text, func() bool { return strings.Contains(strings.Join(w.status().Problems, "\n"), text) })
}

func (w *world) agentctl(command string) string {
	w.t.Helper()
	out, errs, _ := agentlab.Agentctl(w.socket(), command)
	return strings.Join(strings.Fields(out+errs), " ")
}

func (w *world) awaitNamespaces(networks ...cloudlab.OVNNetwork) {
	w.t.Helper()
	var want []string
	for _, n := range networks {
		want = append(want, n.Namespace())
	}
	w.eventually(fmt.Sprint("the namespaces to be ", want), func() bool { return fmt.Sprint(w.Namespaces()) == fmt.Sprint(want) })
}

// ip runs ip(8) in a network's namespace.
func (w *world) ip(n cloudlab.OVNNetwork, args ...string) string {
	out, _ := exec.Command(testlab.Program("ip"), append([]string{"-netns", n.Namespace()}, args...)...).CombinedOutput() // Callers judge the text.
	return string(out)
}

// dial connects from a guest to one of the agent's two addresses. The source may be empty.
func dial(g *cloudlab.Guest, source, server string, limit time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: limit}
	if source != "" {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(source), 0))
	}
	err = g.Do(func() error {
		conn, err = dialer.DialContext(context.Background(), "tcp", net.JoinHostPort(server, "80"))
		return err
	})
	return conn, err
}

func get(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: metadata\r\n\r\n" }

// exchange sends a request as it is written, and returns "STATUS BODY" or what went wrong.
func exchange(conn net.Conn, request string) string {
	_ = conn.SetDeadline(time.Now().Add(testlab.Patience))
	if _, err := io.WriteString(conn, request); err != nil {
		return err.Error()
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func askWithin(g *cloudlab.Guest, source, server, request string, limit time.Duration) string {
	conn, err := dial(g, source, server, limit)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	return exchange(conn, request)
}

func (w *world) askSocket(path, request string) string {
	conn, err := net.Dial("unix", path)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	return exchange(conn, request)
}

func (w *world) expect(g *cloudlab.Guest, server, request, want string) {
	w.t.Helper()
	if got := askWithin(g, "", server, request, testlab.Patience); !strings.HasPrefix(got, want) {
		w.t.Errorf("%.80q: got %.200q, want %.200q", request, got, want)
	}
}

// await asks until the answer begins as wanted.
func (w *world) await(g *cloudlab.Guest, source, server, want string) {
	w.t.Helper()
	limit := 50 * time.Millisecond
	ask := func() string {
		limit += 50 * time.Millisecond
		got := askWithin(g, source, server, get("/"), limit)
		if strings.HasPrefix(got, "dial") {
			g.ForgetNeighbours()
		}
		return got
	}
	// Less than the time after which the agent looks over everything in any case.
	testlab.Await(w.t, 50*time.Second, "the answer "+want, ask, func(got string) bool { return strings.HasPrefix(got, want) })
}

// served waits until Nova hears of the guest as this instance, over IPv4.
func (w *world) served(g *cloudlab.Guest, instance string) {
	w.t.Helper()
	w.await(g, "", v4, fmt.Sprintf("200 %s project-of-%[1]s %s", instance, g.IP))
}
