package gateway

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/xdg-go/scram"
)

const (
	mechanismPlain    = "PLAIN"
	mechanismScram256 = "SCRAM-SHA-256"
	mechanismScram512 = "SCRAM-SHA-512"
)

// errCredentials is all that a client learns of a failure.
var errCredentials = errors.New("authentication failed: wrong user name or password")

// login is a SASL exchange under way. A connection has one attempt.
type login struct {
	mechanism string
	// step takes a client's token. It returns the user once the password is proved, and
	// with an error the user that the client claimed to be, if any.
	step func(token string) (challenge string, u *user, err error)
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
		c.login, err = c.opts.Users().scramLogin(req.Mechanism, hash)
	} else if req.Mechanism == mechanismPlain {
		c.login.step = c.opts.Users().plainStep
	} else {
		err = fmt.Errorf("the SASL mechanism %.40q is not supported", req.Mechanism)
	}
	if err != nil {
		c.metrics.AuthFailures.Inc()
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
	}
	c.login.mechanism, c.login.bare = req.Mechanism, req.Version == 0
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
	return c.writeFrame([][]byte{challenge}, c.claim)
}

func (c *conn) advance(token []byte) ([]byte, error) {
	challenge, u, err := c.login.step(string(token))
	attributes := []slog.Attr{slog.String("mechanism", c.login.mechanism)}
	if err != nil {
		// A name that is no user's is not logged, since it may be a password typed in the wrong place.
		if u != nil && u.name != "" {
			attributes = append(attributes, slog.String("user", u.name))
		}
		c.metrics.AuthFailures.Inc()
		c.log(slog.LevelWarn, "refused a sign-in: wrong user name or password", attributes...)
		return nil, errCredentials
	}
	if u != nil {
		c.user, c.login = u, login{}
		c.log(slog.LevelInfo, "a user signed in", attributes...)
	}
	return []byte(challenge), nil
}

// followUsers gives the connection its user's current topics. It fails if the password that
// the client proved is no longer valid.
func (c *conn) followUsers() error {
	if c.user == nil || c.opts.Users == nil {
		return nil
	}
	current := c.opts.Users().byName[c.user.name]
	if current != c.user && (current == nil || !current.samePassword(c.user)) {
		return errors.New("the user was removed or has a new password")
	}
	c.user = current
	return nil
}

func (us *Users) plainStep(token string) (string, *user, error) {
	fields := strings.Split(token, "\x00")
	if len(fields) != 3 {
		return "", nil, errCredentials
	}
	actAs, name, password := fields[0], fields[1], fields[2]
	u := us.find(name)
	stored := u.scram[mechanismScram256]
	given, err := deriveCredentials(scram.SHA256, password, stored.KeyFactors)
	if err != nil || !hmac.Equal(given.StoredKey, stored.StoredKey) || (actAs != "" && actAs != name) {
		return "", u, errCredentials
	}
	return "", u, nil
}
