package vswitch_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/l2agent/l2agent/internal/ovs/vswitch"
	"github.com/l2agent/l2agent/internal/testlab"
)

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

func TestOutageLosesNoChange(t *testing.T) {
	sw, s := setUp(t)
	for _, name := range []string{"kept", "edited", "gone"} {
		sw.Plug("br0", name, "", "")
	}
	catchUp(t, sw, s)
	s.TakeChanges()

	sw.Vswitchd.Kill()
	sw.OVSDB.Kill()
	testlab.Eventually(t, "the loss to be noticed", func() bool { return !s.Connected() })
	equal(t, "changes", s.TakeChanges(), vswitch.Changes{Connection: true})
	tx := s.Begin()
	tx.DeletePort("kept")
	if _, err := tx.Commit(t.Context()); !errors.Is(err, vswitch.ErrDisconnected) {
		t.Errorf("commit during the outage: %v", err)
	}
	must(sw.Run("ovsdb-tool", "transact", filepath.Join(sw.Dir, "conf.db"), `["Open_vSwitch",
		{"op":"update","table":"Port","where":[["name","==","edited"]],"row":{"tag":9}},
		{"op":"mutate","table":"Bridge","where":[],"mutations":[["ports","delete",["uuid","`+port(t, s, "gone").UUID+`"]]]}]`))

	sw.OVSDB.Start()
	testlab.Eventually(t, "a new connection and its log line", func() bool { return len(s.log.AllEntries()) >= 2 })
	equal(t, "changes", s.TakeChanges(), vswitch.Changes{Ports: []string{"edited", "gone"}, Connection: true})
	equal(t, "tag", port(t, s, "edited").Tag, 9)
	equal(t, "log lines", len(s.log.AllEntries()), 2)
}

func TestFrozenServerIsNoticed(t *testing.T) {
	sw := testlab.StartSwitch(t)
	sw.AddBridge("br0")
	s := connect(t, vswitch.Options{Endpoint: sw.DB(), Timeout: time.Second})
	sw.OVSDB.Freeze()
	tx := s.Begin()
	tx.SetBridgeExternalID("br0", "more than a socket holds", strings.Repeat("x", 1<<20))
	if _, err := tx.Commit(t.Context()); err == nil {
		t.Error("a commit to a frozen server succeeded")
	}
	testlab.Eventually(t, "the silence to be noticed", func() bool { return !s.Connected() })
	sw.OVSDB.Thaw()
	testlab.Eventually(t, "a new connection", s.Connected)
	commit(t, s, func(tx *vswitch.Tx) { tx.SetBridgeExternalID("br0", "k", "v") })
}

func TestAnEndlessReplyIsRefused(t *testing.T) {
	socket := filepath.Join(testlab.TempDir(t), "db.sock")
	listener := must(net.Listen("unix", socket))
	defer listener.Close()
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		filler := []byte(strings.Repeat("x", 1<<20))
		_, err := conn.Write([]byte(`{"id":"monitor_cond","result":"`))
		for err == nil {
			_, err = conn.Write(filler)
		}
	}()
	_, err := vswitch.Snapshot(patient(t), vswitch.Options{Endpoint: "unix:" + socket})
	if err == nil || !strings.Contains(err.Error(), "over the limit of 64 MiB") {
		t.Errorf("reading gave %v", err)
	}
}

func TestSecondAgentIsRefused(t *testing.T) {
	sw, first := setUp(t)
	opts := vswitch.Options{Endpoint: sw.DB()}
	refused := func() {
		t.Helper()
		second := launch(t, opts)
		select {
		case <-second.done:
		case <-patient(t).Done():
			t.Fatal("the second agent keeps running")
		}
		if !errors.Is(second.err, vswitch.ErrLocked) || len(second.Bridges()) != 0 {
			t.Fatalf("second agent: %v, with bridges %v", second.err, second.Bridges())
		}
	}
	refused()

	first.TakeChanges()
	sw.OVSDB.Restart()
	testlab.Eventually(t, "the loss to be noticed", func() bool { return first.TakeChanges().Connection })
	testlab.Eventually(t, "a new connection", first.Connected)
	refused()

	// Neither of those is still in line, and a predecessor may take a moment to go.
	successor := launch(t, opts)
	first.stop()
	if err := successor.AwaitConnected(patient(t)); err != nil || first.err != nil {
		t.Fatalf("successor: %v; predecessor: %v", err, first.err)
	}
}

func TestAStolenLockEndsTheRun(t *testing.T) {
	sw, s := setUp(t)
	thief := must(net.Dial("unix", strings.TrimPrefix(sw.DB(), "unix:")))
	defer thief.Close()
	must(thief.Write([]byte(`{"id":1,"method":"steal","params":["l2agent"]}`)))
	select {
	case <-s.done:
	case <-patient(t).Done():
		t.Fatal("the agent keeps running")
	}
	if !errors.Is(s.err, vswitch.ErrLocked) || s.Connected() {
		t.Errorf("got %v, and connected is %v", s.err, s.Connected())
	}
}

func TestAnEmptyDatabaseIsWaitedFor(t *testing.T) {
	sw := testlab.StartSwitch(t)
	sw.Vswitchd.Kill()
	must(sw.Run("ovsdb-client", "transact", sw.DB(), `["Open_vSwitch",{"op":"delete","table":"Open_vSwitch","where":[]}]`))
	s := launch(t, vswitch.Options{Endpoint: sw.DB()})
	testlab.Eventually(t, "the reason", func() bool { return strings.Contains(s.Err().Error(), "ovs-vsctl init") })
	sw.Vsctl("--no-wait", "init")
	testlab.Eventually(t, "a connection", s.Connected)
}

func TestOpenManager(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		t.Run(host, func(t *testing.T) {
			probe, err := net.Listen("tcp", host+":0")
			if err != nil {
				t.Skipf("no such loopback address: %v", err)
			}
			free := probe.Addr().(*net.TCPAddr).Port
			_ = probe.Close()
			sw := testlab.StartSwitch(t)
			sw.Vsctl("set-manager", "punix:other.sock")

			opts := vswitch.Options{Endpoint: fmt.Sprintf("tcp:%s:%d", host, free), RunDir: sw.Dir}
			shy := launch(t, opts)
			testlab.Eventually(t, "a warning", func() bool { return shy.log.LastEntry() != nil })
			shy.stop()
			equal(t, "managers without the option", sw.Vsctl("get-manager"), "punix:other.sock")

			opts.OpenManager = true
			s := connect(t, opts)
			commit(t, s, func(tx *vswitch.Tx) { tx.EnsureBridge(vswitch.BridgeSpec{Name: "br0", Create: true}) })
			equal(t, "managers", sw.Vsctl("get-manager"), fmt.Sprintf("ptcp:%d:%s\npunix:other.sock", free, host))
		})
	}
}

func TestServerProbesAreAnswered(t *testing.T) {
	sw := testlab.StartSwitch(t)
	sw.Vsctl("--id=@m", "create", "Manager", `target="ptcp:0:127.0.0.1"`, "inactivity_probe=1000",
		"--", "add", "Open_vSwitch", ".", "manager_options", "@m")
	s := connect(t, vswitch.Options{Endpoint: "tcp:127.0.0.1:" + listeningPort(t, sw)})
	time.Sleep(2500 * time.Millisecond) // the server would hang up after 2 s
	commit(t, s, func(tx *vswitch.Tx) { tx.EnsureBridge(vswitch.BridgeSpec{Name: "br0", Create: true}) })
	equal(t, "log lines", len(s.log.AllEntries()), 0)
}

func listeningPort(t *testing.T, sw *testlab.Switch) string {
	t.Helper()
	var found []string
	testlab.Eventually(t, "the server to listen", func() bool {
		found = regexp.MustCompile(`listening on port (\d+)`).FindStringSubmatch(sw.OVSDB.Log())
		return found != nil
	})
	return found[1]
}

func TestSSL(t *testing.T) {
	// One self-signed certificate serves as the CA and for both ends.
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	template.Subject.CommonName = "test"
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	if err := errors.Join(os.WriteFile(certFile, certPEM, 0o600), os.WriteFile(keyFile, keyPEM, 0o600)); err != nil {
		t.Fatal(err)
	}
	sw := testlab.StartSwitchWith(t, testlab.SwitchOptions{DBArgs: []string{
		"--remote=pssl:0:127.0.0.1", "--private-key=" + keyFile, "--certificate=" + certFile, "--ca-cert=" + certFile,
	}})
	opts := vswitch.Options{
		Endpoint: "ssl:127.0.0.1:" + listeningPort(t, sw),
		TLS:      &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{must(tls.X509KeyPair(certPEM, keyPEM))}},
	}
	if _, err := vswitch.Snapshot(patient(t), opts); !errors.As(err, &x509.UnknownAuthorityError{}) {
		t.Errorf("with an untrusted server: %v", err)
	}
	opts.TLS.RootCAs.AppendCertsFromPEM(certPEM)
	commit(t, connect(t, opts), func(tx *vswitch.Tx) { tx.EnsureBridge(vswitch.BridgeSpec{Name: "br0", Create: true}) })
	equal(t, "bridges", sw.Vsctl("list-br"), "br0")
}

func TestEndpoints(t *testing.T) {
	for endpoint, want := range map[string]string{
		"unix:/run/db.sock": "", "unix:db.sock": "", "tcp:192.0.2.1": "", " TCP:[2001:db8::1]:6640 ": "", "tcp:[::1]": "",
		"": "write unix:PATH", "unix:": "write unix:PATH", "ptcp:6640": "write unix:PATH",
		"tcp:2001:db8::1:6640": "brackets", "tcp::6640": "HOST:PORT", "tcp:192.0.2.1:1,tcp:192.0.2.2:1": "one HOST:PORT",
		"tcp:192.0.2.1:65536": "1 to 65535", "ssl:192.0.2.1:6640": "certificate",
	} {
		err := vswitch.Options{Endpoint: endpoint}.Validate()
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", endpoint, err, want)
		}
	}
}

// BenchmarkReconnect times from the server's return to a complete mirror.
func BenchmarkReconnect(b *testing.B) {
	sw, s := setUp(b)
	var total time.Duration
	for b.Loop() {
		sw.OVSDB.Kill()
		testlab.Eventually(b, "the loss to be noticed", func() bool { return !s.Connected() })
		sw.OVSDB.Start()
		start := time.Now()
		if err := s.AwaitConnected(patient(b)); err != nil {
			b.Fatal(err)
		}
		total += time.Since(start)
	}
	b.ReportMetric(float64(total.Nanoseconds())/float64(b.N), "ns/op")
}
