// The screen that asks for a key.

import { hasKey, setKey } from "./api.js";
import { Component, Empty, Notice, html } from "./parts.js";

export class SignIn extends Component {
  state = { tries: 0, isChecking: false };

  submit = async (event) => {
    event.preventDefault();
    const input = event.target.elements.key;
    setKey(input.value.trim());
    this.setState({ tries: this.state.tries + 1, isChecking: true });
    await this.props.onKey();
    this.setState({ isChecking: false });
    input.select();
  };

  render({ error }, { tries, isChecking }) {
    const refusal =
      error.status === 403
        ? "That is a deciding key, which is for ad servers. This page needs a managing or read-only key."
        : "That key was not accepted.";
    return html`<${Empty} title="Enter your key">
      <p>This service needs a managing or read-only key. It is kept until you sign out or close the tab.</p>
      <form onSubmit=${this.submit}>
        <input name="key" type="password" autocomplete="off" aria-label="Managing key or read-only key" pattern="[ -~]+" required />
        <button class="primary">Open</button>
      </form>
      ${isChecking && html`<p class="note">Checking…</p>`}
      ${!isChecking && hasKey() && html`<${Notice} tone="bad">${refusal}${tries > 1 && ` (Try ${tries})`}<//>`}
    <//>`;
  }
}
