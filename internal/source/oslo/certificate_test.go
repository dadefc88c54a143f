package oslo

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/l2agent/l2agent/internal/daemon/config"
	"github.com/l2agent/l2agent/internal/testlab"
)

// issue has OpenSSL write NAME.pem and NAME.key, as an operator would. Without -CA among the arguments it is self-signed.
func issue(t *testing.T, dir, name, commonName string, args ...string) {
	t.Helper()
	cmd := exec.Command("openssl", append([]string{"req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=" + commonName, "-keyout", name + ".key", "-out", name + ".pem"}, args...)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

// terminateTLS shows a certificate in front of the broker, as a load balancer does, and returns its port.
func terminateTLS(t *testing.T, files string) string {
	pair := must(tls.LoadX509KeyPair(files+".pem", files+".key"))
	l := must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}}))
	t.Cleanup(func() { l.Close() })
	pump := func(from, to net.Conn) {
		_, _ = io.Copy(to, from)
		to.Close()
	}
	go func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far := must(net.Dial("tcp", rabbit.plain))
			go pump(near, far)
			go pump(far, near)
		}
	}()
	_, port, _ := strings.Cut(l.Addr().String(), ":")
	return port
}

// TestCertificatesBesideOsloMessaging gives both the same file, and holds each to its own default.
func TestCertificatesBesideOsloMessaging(t *testing.T) {
	needRabbit(t)
	testlab.Need(t, "openssl", python)
	const remedy = "ssl_enforce_hostname_verification = false"
	dir := t.TempDir()
	issue(t, dir, "ca", "ca", "-addext", "keyUsage=keyCertSign")
	issue(t, dir, "stranger", "stranger", "-addext", "keyUsage=keyCertSign")
	by := func(authority string, args ...string) []string {
		return append([]string{"-CA", authority + ".pem", "-CAkey", authority + ".key", "-addext", "basicConstraints=CA:false"}, args...)
	}
	for _, c := range []struct {
		name, commonName string
		args             []string
		host, trusted    string
		// misnamed is true if OpenSSL's check of the name fails, and refusal is a part of our error.
		misnamed bool
		refusal  string
	}{
		{"named", "x", by("ca", "-addext", "subjectAltName=DNS:localhost"), "localhost", "ca", false, ""},
		{"addressed", "x", by("ca", "-addext", "subjectAltName=IP:127.0.0.1"), "127.0.0.1", "ca", false, ""},
		{"common-name", "localhost", by("ca"), "localhost", "ca", false, ""},
		{"pinned", "broker.example", nil, "localhost", "pinned", true, ""},
		{"other-common-name", "broker.example", by("ca"), "localhost", "ca", true, remedy},
		{"other-name", "localhost", by("ca", "-addext", "subjectAltName=DNS:broker.example"), "localhost", "ca", true, remedy},
		{"by-address", "x", by("ca", "-addext", "subjectAltName=DNS:broker.example"), "127.0.0.1", "ca", true, remedy},
		{"other-authority", "x", by("stranger", "-addext", "subjectAltName=DNS:localhost"), "localhost", "ca", false, "ssl_ca_file"},
	} {
		t.Run(c.name, func(t *testing.T) {
			issue(t, dir, c.name, c.commonName, c.args...)
			address := c.host + ":" + terminateTLS(t, filepath.Join(dir, c.name))
			options := "ssl = true\nssl_ca_file = " + filepath.Join(dir, c.trusted+".pem")
			s := newSite(t, options, address)
			expectCertificate(s, c.refusal)
			if c.refusal == remedy {
				expectCertificate(newSite(t, options+"\n"+remedy, address), "")
			}
			if testing.Short() {
				return
			}
			var theirs struct {
				ChecksName bool
				Error      string
			}
			must(0, json.Unmarshal(must(exec.Command(python, "testdata/connect.py", s.file).Output()), &theirs))
			t.Logf("oslo.messaging: %+v", theirs)
			if refuses := c.refusal == "ssl_ca_file" || c.misnamed && theirs.ChecksName; refuses != (theirs.Error != "") {
				t.Errorf("oslo.messaging should refuse it: %t", refuses)
			}
		})
	}
}

// expectCertificate tries the site's broker as a start does and as a dry run does.
func expectCertificate(s *site, refusal string) {
	s.Helper()
	err := CheckCertificates(s.Context(), must(config.Load([]string{"--config-file", s.file, "--config-dir", s.TempDir()}, nil)))
	if refusal == "" {
		must(0, err)
		s.node().connected(1).works(s.goTopic)
		return
	}
	if err == nil || !strings.Contains(err.Error(), refusal) {
		s.Errorf("a dry run gets %v, want %s", err, refusal)
	}
	s.node().failsWith(refusal)
}
