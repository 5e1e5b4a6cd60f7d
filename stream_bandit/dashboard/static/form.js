// A dialog that makes one change. It shows errors at their fields, and what will change, as the viewer types.

import { isOutage, send } from "./api.js";
import { Edits } from "./changes.js";
import { sentence } from "./format.js";
import { Component, Notice, html, withCode } from "./parts.js";

const PREVIEW_MILLISECONDS = 250;

/** The service's errors look like `arms[2].end: must be after start; holdout.share: …`. */
function errorsAtFields(detail, fields) {
  const errors = {};
  for (const part of detail.split(/; (?=[\w.[\]]+: )/)) {
    const [, path, text] = part.match(/^((?:[\w.[\]]+(?:, [\w.]+)*: )*)(.*)$/s);
    const isListed = (word) => fields.some(({ name }) => name === word);
    const field = path.split(/\W+/).find(isListed);
    errors[field ?? ""] ??= sentence(field ? text : part);
  }
  return errors;
}

function Field({ field: { name, label, hint, options, rows, type = "text", inputmode, suggestions }, text, error, onInput }) {
  const id = `field-${name}`;
  const shared = { id, name, value: text, onInput, "aria-invalid": Boolean(error), "aria-describedby": `${id}-note` };
  const typed = { ...shared, autocomplete: "off", autocapitalize: "off", spellcheck: false };
  return html`<div class="field ${type === "text" && !inputmode ? "wide" : ""}">
    <label for=${id}>${label}</label>
    ${options
      ? html`<select ...${shared}>${Object.entries(options).map(([value, words]) => html`<option value=${value}>${words}</option>`)}</select>`
      : rows
        ? html`<textarea ...${typed} rows=${rows} />`
        : html`<input ...${typed} type=${type} inputmode=${inputmode} list=${suggestions && `${id}-list`} />`}
    ${suggestions && html`<datalist id="${id}-list">${suggestions.map((value) => html`<option value=${value} />`)}</datalist>`}
    <p id="${id}-note" class="note ${error ? "bad" : ""}" aria-live="polite">${error ? withCode(error) : hint}</p>
  </div>`;
}

/**
 * `form` has a `title`, a `note`, a `submit` label, a `done` message and `fields`. `load()` gives what it starts from:
 * a `version` and the fields' `texts`. `request(values, changed)` makes the change from all values, or those that were
 * altered. A field's `parse` turns its text into its value, or throws. `other` is a form to offer instead,
 * and `afterwards` gets the change once it is saved.
 */
export class ChangeForm extends Component {
  state = { base: null, typed: {}, errors: {}, outcome: null, isConflict: false, isSaving: false };
  asked = 0;

  componentDidMount() {
    this.opener = document.activeElement;
    this.dialog.showModal();
    this.load();
  }

  componentWillUnmount() {
    clearTimeout(this.timer);
    this.dialog.close();
    (this.opener.isConnected ? this.opener : document.querySelector("main")).focus({ preventScroll: true });
  }

  get fields() {
    return this.props.form.fields ?? [];
  }

  /** What was typed is kept, so that after a conflict it is compared with the colleague's version. */
  async load() {
    try {
      const base = await this.props.form.load(this.state.isConflict);
      this.setState({ base, errors: {}, isConflict: false }, () => {
        this.dialog.querySelector("input, textarea, select, .primary").focus();
        this.ask({ isDryRun: true });
      });
    } catch (error) {
      this.setState({ errors: { "": error.message } });
    }
  }

  textOf = (name) => this.state.typed[name] ?? this.state.base.texts?.[name] ?? "";

  type = ({ target: { name, value } }) => {
    // An answer that is on its way is about the earlier text.
    this.asked++;
    this.setState(({ typed }) => ({ typed: { ...typed, [name]: value } }));
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.ask({ isDryRun: true }), PREVIEW_MILLISECONDS);
  };

  parse() {
    const [values, changed, errors] = [{}, {}, {}];
    for (const { name, parse } of this.fields) {
      try {
        // A date that is only partly filled in reads as no date.
        if (this.dialog.querySelector(`[name=${name}]`).validity.badInput) throw new Error("Give both a date and a time.");
        values[name] = parse(this.textOf(name).trim(), values);
        if (this.textOf(name) !== (this.state.base.texts?.[name] ?? "")) changed[name] = values[name];
      } catch (error) {
        errors[name] = error.message;
      }
    }
    return { values, changed, errors };
  }

  /** Returns the change, unless it was refused. */
  async ask({ isDryRun }) {
    const asked = ++this.asked;
    const { values, changed, errors } = this.parse();
    let [change, news] = [null, { errors, outcome: null, isConflict: false }];
    if (Object.keys(errors).length) {
      // A field that has not been reached yet is not wrong.
      if (isDryRun) news.errors = Object.fromEntries(Object.entries(errors).filter(([name]) => name in this.state.typed));
    } else {
      try {
        const request = { ...this.props.form.request(values, changed), version: this.state.base.version };
        news.outcome = await send({ ...request, dry_run: isDryRun });
        change = request;
      } catch (error) {
        const doubt = isOutage(error) && !isDryRun ? "It may not have been saved. " : "";
        news.errors = error.status === 422 ? errorsAtFields(error.message, this.fields) : { "": doubt + error.message };
        news.isConflict = error.status === 409;
      }
    }
    if (asked === this.asked) this.setState(news);
    return change;
  }

  save = async (event) => {
    event.preventDefault();
    if (this.state.isSaving || !this.state.base) return;
    clearTimeout(this.timer);
    this.setState({ isSaving: true });
    const { form, actions } = this.props;
    const change = await this.ask({ isDryRun: false });
    if (!change) {
      return this.setState({ isSaving: false }, () => this.dialog.querySelector("[aria-invalid=true], .problem")?.focus());
    }
    await actions.refresh();
    actions.open(null);
    actions.say("good", this.state.outcome?.edits.total === 0 ? "Nothing was changed." : form.done);
    form.afterwards?.(change);
  };

  preview({ outcome, errors, isConflict }) {
    if (errors[""]) {
      return html`<div class="problem" tabindex="-1">
        <${Notice} tone="bad">${withCode(errors[""])}<//>
        ${isConflict && html`<button type="button" onClick=${() => this.load()}>Compare with the latest version</button>`}
      </div>`;
    }
    return html`<section class="preview" aria-live="polite">
      <h3>What will change</h3>
      ${outcome?.edits.total ? html`<${Edits} edits=${outcome.edits} />` : html`<p class="note">Nothing yet.</p>`}
      ${outcome?.cautions.map((caution) => html`<p class="notice warn">${caution}</p>`)}
    </section>`;
  }

  render({ form, actions }, state) {
    const close = () => actions.open(null);
    const field = (one) =>
      html`<${Field} key=${one.name} field=${one} text=${this.textOf(one.name)} error=${state.errors[one.name]} onInput=${this.type} />`;
    return html`<dialog ref=${(dialog) => (this.dialog = dialog ?? this.dialog)} aria-labelledby="form-title" onCancel=${close}>
      <form novalidate onSubmit=${this.save}>
        <header>
          <h2 id="form-title">${form.title}</h2>
          ${form.note && html`<p class="note">${form.note}</p>`}
        </header>
        ${state.base && this.fields.length > 0 && html`<div class="fields">${this.fields.map(field)}</div>`}
        ${this.preview(state)}
        <footer>
          ${form.other && state.base?.isListed && html`<button type="button" class="other" onClick=${() => actions.open(form.other)}>${form.other.submit}…</button>`}
          <button type="button" onClick=${close}>Cancel</button>
          <button class="primary" aria-disabled=${state.isSaving || !state.base}>${form.submit}</button>
        </footer>
      </form>
    </dialog>`;
  }
}
