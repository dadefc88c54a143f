package oslo

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/l2agent/l2agent/internal/testlab"
	"github.com/l2agent/l2agent/internal/testlab/cloudlab"
)

const (
	// The password has characters that are special in transport_url. Python cannot take a slash there,
	// nor RabbitMQ 4.0 a colon in its own file.
	password    = "s3cret@,?%"
	credentials = "lab:s3cret@%2C%3F%"
)

// rabbit is the package's private broker. It listens on loopback only.
var rabbit struct {
	once               sync.Once
	dir, plain, secure string
	up                 bool
	cleanups           []func()
}

func TestMain(m *testing.M) {
	m.Run()
	for _, cleanup := range slices.Backward(rabbit.cleanups) {
		cleanup()
	}
}

// lasting is a test whose clean-up waits for the end of the package's run.
type lasting struct{ *testing.T }

func (lasting) Cleanup(f func())    { rabbit.cleanups = append(rabbit.cleanups, f) }
func (lasting) Logf(string, ...any) {}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func writeFile(dir, name, content string) string {
	path := filepath.Join(dir, name)
	must(0, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func needRabbit(t *testing.T) {
	cloudlab.NeedBroker(t)
	rabbit.once.Do(func() { startRabbit(lasting{t}) })
	if !rabbit.up {
		t.Fatal("RabbitMQ did not start")
	}
}

func startRabbit(t lasting) {
	dir := testlab.TempDir(t)
	rabbit.dir, rabbit.plain, rabbit.secure = dir, "127.0.0.1:"+testlab.FreePort(t), "127.0.0.1:"+testlab.FreePort(t)
	ca := certify(dir, "ca", nil)
	certify(dir, "broker", ca)
	certify(dir, "lab", ca)
	certify(dir, "stranger", nil)
	conf := fmt.Sprintf(`listeners.tcp.1 = %s
listeners.ssl.1 = %s
# RabbitMQ 4 would itself refuse a message that is over our limit.
max_message_size = 134217728
default_user = lab
default_pass = %s
ssl_options.cacertfile = %[4]s/ca.pem
ssl_options.certfile = %[4]s/broker.pem
ssl_options.keyfile = %[4]s/broker.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = AMQPLAIN
auth_mechanisms.3 = EXTERNAL
`, rabbit.plain, rabbit.secure, password, dir)
	cloudlab.LaunchBroker(t, cloudlab.BrokerOptions{Dir: dir, Config: conf, Plugins: "rabbitmq_auth_mechanism_ssl", Address: rabbit.secure})()
	rabbit.up = true
}

type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// certify writes NAME.pem and NAME.key, valid for "localhost". With no issuer it makes an authority.
func certify(dir, name string, issuer *authority) *authority {
	a := &authority{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), cert: &x509.Certificate{
		SerialNumber: big.NewInt(time.Now().UnixNano()), Subject: pkix.Name{CommonName: name}, DNSNames: []string{"localhost"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: issuer == nil, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature,
	}}
	if issuer == nil {
		issuer = a
		a.cert.KeyUsage |= x509.KeyUsageCertSign
	}
	der := must(x509.CreateCertificate(rand.Reader, a.cert, issuer.cert, &a.key.PublicKey, issuer.key))
	writeFile(dir, name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	writeFile(dir, name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(a.key))})))
	a.cert = must(x509.ParseCertificate(der))
	return a
}

// admin runs f on a channel of its own, as an operator would.
func admin(f func(*amqp.Channel) error) error {
	conn := must(amqp.DialConfig("amqp://"+rabbit.plain, amqp.Config{SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "lab", Password: password}}}))
	defer conn.Close()
	return f(must(conn.Channel()))
}

func queueExists(name string) bool {
	return admin(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclarePassive(name, false, false, false, false, nil)
		return err
	}) == nil
}

func deleteQueue(name string) {
	must(0, admin(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	}))
}

func publishRaw(exchange, key string, bodies ...string) {
	must(0, admin(func(ch *amqp.Channel) error {
		must(0, ch.Confirm(false))
		for _, body := range bodies {
			must(ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{Body: []byte(body)})).Wait()
		}
		return nil
	}))
}

type cableState int

const (
	passing cableState = iota
	// silent keeps connections open and passes nothing.
	silent
	cut
)

// cable stands between a client and the broker, as one node of a cluster would.
type cable struct {
	address string
	mu      sync.Mutex
	state   cableState
	conns   []net.Conn
}

func newCable(t *testing.T) *cable {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	c := &cable{address: l.Addr().String()}
	t.Cleanup(func() {
		l.Close()
		c.set(cut)
	})
	go func() {
		for {
			near, err := l.Accept()
			if err != nil {
				return
			}
			far := must(net.Dial("tcp", rabbit.plain))
			c.mu.Lock()
			c.conns = append(c.conns, near, far)
			c.mu.Unlock()
			go c.pump(near, far)
			go c.pump(far, near)
		}
	}()
	return c
}

func (c *cable) pump(from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		c.mu.Lock()
		state := c.state
		c.mu.Unlock()
		if state == silent {
			return
		}
		if err != nil || state == cut {
			from.Close()
			to.Close()
			return
		}
		_, _ = to.Write(buffer[:n])
	}
}

func (c *cable) set(state cableState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.state = state
	if state == cut {
		for _, conn := range c.conns {
			conn.Close()
		}
	}
}

func (c *cable) used() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.conns) > 0
}
