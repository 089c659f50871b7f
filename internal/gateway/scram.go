package gateway

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"strings"

	"github.com/xdg-go/scram"
)

func scramHashes() map[string]scram.HashGeneratorFcn {
	return map[string]scram.HashGeneratorFcn{mechanismScram256: scram.SHA256, mechanismScram512: scram.SHA512}
}

// scramExchange is one client's two SCRAM messages.
type scramExchange struct {
	hash                     scram.HashGeneratorFcn
	conversation             *scram.ServerConversation
	claimed                  *user
	credentials              scram.StoredCredentials
	clientFirst, serverFirst string
}

func (us *Users) scramLogin(mechanism string, hash scram.HashGeneratorFcn) (login, error) {
	e := &scramExchange{hash: hash}
	server, err := hash.NewServer(func(name string) (scram.StoredCredentials, error) {
		e.claimed = us.find(name)
		e.credentials = e.claimed.scram[mechanism]
		if e.claimed == us.unknownUser {
			e.credentials.KeyFactors = us.keyFactors(mechanism, name)
		}
		return e.credentials, nil
	})
	if err != nil {
		return login{}, err
	}
	e.conversation = server.NewConversation()
	return login{step: e.step}, nil
}

func (e *scramExchange) step(token string) (challenge string, u *user, err error) {
	if e.serverFirst == "" {
		e.clientFirst = token
		e.serverFirst, err = e.conversation.Step(token)
		return e.serverFirst, nil, err
	}
	challenge, valid := e.repeatedNonce(token)
	if !valid {
		challenge, err = e.conversation.Step(token)
		valid = err == nil && e.conversation.Valid()
	}
	if actAs := e.conversation.AuthzID(); !valid || (actAs != "" && actAs != e.conversation.Username()) {
		return "", e.claimed, errCredentials
	}
	return challenge, e.claimed, nil
}

// repeatedNonce checks the last message as older versions of librdkafka write it,
// with the client's nonce once more before the whole nonce. Kafka accepts that,
// and the scram package does not. The proof is RFC 5802's, and covers the server's nonce.
func (e *scramExchange) repeatedNonce(token string) (serverFinal string, valid bool) {
	bare, unbound := strings.CutPrefix(e.clientFirst, "n,,")
	_, clientNonce, _ := strings.Cut(bare, ",r=")
	nonce, _, _ := strings.Cut(strings.TrimPrefix(e.serverFirst, "r="), ",")
	final := "c=biws,r=" + clientNonce + nonce
	encoded, matches := strings.CutPrefix(token, final+",p=")
	proof, err := base64.StdEncoding.DecodeString(encoded)
	if !unbound || !matches || err != nil || len(proof) != len(e.credentials.StoredKey) {
		return "", false
	}
	sign := func(key []byte) []byte {
		mac := hmac.New(e.hash, key)
		mac.Write([]byte(bare + "," + e.serverFirst + "," + final))
		return mac.Sum(nil)
	}
	clientKey, stored := make([]byte, len(proof)), e.hash()
	subtle.XORBytes(clientKey, proof, sign(e.credentials.StoredKey))
	stored.Write(clientKey)
	if !hmac.Equal(stored.Sum(nil), e.credentials.StoredKey) {
		return "", false
	}
	return "v=" + base64.StdEncoding.EncodeToString(sign(e.credentials.ServerKey)), true
}
