package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"strings"
	"testing"
	"time"
)

// selfSigned makes a certificate that names no host, as those of ovs-pki do not.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	dir := t.TempDir()
	return put(t, dir+"/cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
		put(t, dir+"/key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func TestTLSChecksTheChain(t *testing.T) {
	serverCert, serverKey := selfSigned(t)
	clientCert, clientKey := selfSigned(t)
	pair, err := tls.LoadX509KeyPair(serverCert, serverKey)
	must(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert})
	must(t, err)
	defer func() { _ = listener.Close() }()
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Read(make([]byte, 1))
			_ = conn.Close()
		}
	}()
	for authority, trusted := range map[string]bool{serverCert: true, clientCert: false} {
		cfg, err := OVS{OVSDBConnection: "ssl:127.0.0.1:6640", SSLCertFile: clientCert, SSLKeyFile: clientKey, SSLCACertFile: authority}.TLS()
		must(t, err)
		conn, err := tls.Dial("tcp", listener.Addr().String(), cfg)
		equal(t, err == nil, trusted)
		if err == nil {
			_ = conn.Close()
		}
	}
}

func TestTLSFaultsNameTheirOption(t *testing.T) {
	cert, key := selfSigned(t)
	for want, nova := range map[string]Nova{
		"[nova] cafile: open":                         {CAFile: cert + ".absent"},
		"[nova] cafile: " + key + " holds no certifi": {CAFile: key},
		"[nova] certfile and keyfile: tls":            {CertFile: cert},
		"[nova] certfile and keyfile: open":           {KeyFile: key},
	} {
		if _, err := nova.TLS(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTLSKeyMayBeInTheCertificatesFile(t *testing.T) {
	certFile, keyFile := selfSigned(t)
	cert, err := os.ReadFile(certFile)
	must(t, err)
	key, err := os.ReadFile(keyFile)
	must(t, err)
	c, err := Nova{CertFile: put(t, certFile, string(cert)+string(key))}.TLS()
	must(t, err)
	equal(t, len(c.Certificates), 1)
	equal(t, c.InsecureSkipVerify, false)
}
