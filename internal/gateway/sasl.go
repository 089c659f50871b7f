package gateway

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	mechanismPlain    = "PLAIN"
	mechanismScram256 = "SCRAM-SHA-256"
	mechanismScram512 = "SCRAM-SHA-512"
)

// errCredentials is all that a client or the log learns of a failure. It leaves out
// the user name, which may be a password typed in the wrong place.
var errCredentials = errors.New("authentication failed: wrong user name or password")

// login is a SASL exchange under way. A connection has one attempt.
type login struct {
	// step takes a client's token, and returns the user once the password is proved.
	step func(token string) (challenge string, proved *user, err error)
	// bare says that tokens come without a Kafka header, as after handshake version 0.
	bare bool
}

// handshake returns a reply even with an error. Send it, then close the connection.
func (c *conn) handshake(req *kmsg.SASLHandshakeRequest) (kmsg.Response, error) {
	resp := &kmsg.SASLHandshakeResponse{Version: req.Version}
	if c.user != nil || c.login.step != nil {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp, errors.New("unexpected SASL handshake: the client has sent one already, or the gateway runs without --users")
	}
	resp.SupportedMechanisms = []string{mechanismPlain, mechanismScram256, mechanismScram512}
	var err error
	if hash, ok := scramHashes()[req.Mechanism]; ok {
		c.login, err = c.opts.Users.scramLogin(req.Mechanism, hash)
	} else if req.Mechanism == mechanismPlain {
		c.login.step = c.opts.Users.plainStep
	} else {
		err = fmt.Errorf("the SASL mechanism %.40q is not supported", req.Mechanism)
	}
	if err != nil {
		c.metrics.AuthFailures.Inc()
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
	}
	c.login.bare = req.Version == 0
	return resp, err
}

// authenticate returns a reply even with an error. Send it, then close the connection.
func (c *conn) authenticate(req *kmsg.SASLAuthenticateRequest) (kmsg.Response, error) {
	resp := &kmsg.SASLAuthenticateResponse{Version: req.Version}
	if c.login.step == nil {
		resp.ErrorCode = kerr.IllegalSaslState.Code
		return resp, errors.New("a SASL token came without a handshake")
	}
	var err error
	resp.SASLAuthBytes, err = c.advance(req.SASLAuthBytes)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(err.Error())
	}
	return resp, err
}

func (c *conn) bareToken(token []byte) error {
	challenge, err := c.advance(token)
	if err != nil {
		return err
	}
	return c.writeFrame(challenge)
}

func (c *conn) advance(token []byte) ([]byte, error) {
	challenge, proved, err := c.login.step(string(token))
	if err != nil {
		c.metrics.AuthFailures.Inc()
		return nil, errCredentials
	}
	if proved != nil {
		c.user, c.login = proved, login{}
	}
	return []byte(challenge), nil
}

func (us *Users) plainStep(token string) (string, *user, error) {
	fields := strings.Split(token, "\x00")
	if len(fields) != 3 {
		return "", nil, errCredentials
	}
	actAs, name, password := fields[0], fields[1], fields[2]
	u := us.find(name)
	if !hmac.Equal(u.plain, us.digest(mechanismPlain, password)) || (actAs != "" && actAs != name) {
		return "", nil, errCredentials
	}
	return "", u, nil
}
